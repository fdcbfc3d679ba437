// RUN: fusestep-opt %s -optim-specialize -optim-apply-storage -optim-expand -split-input-file -verify-diagnostics

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected 'repeat(count, @function(value, ...))'}}
  optim.update %p = repeat(2, %g)
}

// -----

optim.func @same(%x) { optim.yield %x }
optim.rule @r(%p: param, %g: grad) {
  %n = optim.hyper "n" = 1 in [0, 9]
  // expected-error @below {{a loop's count may depend only on options and traits}}
  optim.update %p = repeat(%n, @same(%g))
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.hyper "n" = 1 in [0, 9]
  // expected-error @below {{a state's shape may depend only on options and traits}}
  %s = optim.state "s" : element, shape(%n, %n)
  optim.update %s = 0, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 1
  // expected-error @below {{a shape has two lengths}}
  %s = optim.state "s" : element, shape(%n)
  optim.update %s = 0, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the rule has no whole-number option "rank"}}
  %n = optim.trait "exceeds rank"
  optim.update %p = %g
}

// -----

optim.func @same(%x) { optim.yield %x }
optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a loop's count from 0 to 1000, found 1.5}}
  optim.update %p = repeat(1.5, @same(%g))
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let -1
  // expected-error @below {{expected a shape's length from 0 to 16777216, found -1}}
  %s = optim.state "s" : element, shape(%n, %n)
  optim.update %s = 0, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot multiply the shapes (rows, columns) and (rows, columns)}}
  optim.update %p = matmul(%p, %g)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot combine the shapes (rows, columns) and (columns, rows)}}
  optim.update %p = %p + transpose(%g)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %a = optim.let matmul(%p, transpose(%g))
  // expected-error @below {{cannot combine a square matrix with a transposed one}}
  optim.update %p = matmul(%a + transpose(%a), %g)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot reduce a value of the shape (rows, rows)}}
  optim.update %p = sum(matmul(%p, transpose(%g)) over tensor)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected matrices for 'matmul', found a value with no shape}}
  optim.update %p = matmul(2, %g)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the singular vectors of the shape (columns, rows) cannot have the shape (rows, columns)}}
  optim.update %p = leading(transpose(%g), %p)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a value of the shape (rows, columns) for "param", found (rows, rows)}}
  optim.update %p = matmul(%p, transpose(%g))
}

// -----

// Shapes need not fit in a branch that is left aside.
optim.rule @r(%p: param, %g: grad) {
  %on = optim.option "on" = false
  optim.update %p = select(%on, matmul(%p, %g), %g)
}

// -----

optim.func @f(%x, %y) {
  optim.yield mean(%x * %y over tensor)
}
optim.rule @r(%p: param, %g: grad) {
  %s = optim.state "s" : tensor
  // expected-error @below {{never runs needs a start that fits the extent 'tensor' of its body, found 'element'}}
  optim.update %s = repeat(0, @f(%p, %g)), %p = %g
}

// -----

// Vectors would read this tensor's share.
optim.rule @r(%p: param, %g: grad) {
  %axes = optim.trait "axes"
  // expected-error @below {{cannot reduce a value of the shape (columns, rows)}}
  %x = optim.let sum(select(%axes == 1, %g, transpose(%g)) over group)
  optim.update %p = select(%axes == 1, %x, %g)
}
