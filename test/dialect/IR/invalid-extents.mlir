// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the entries of a table must be constants}}
  %x = optim.let lookup(%g, 1, %p)
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{only a format with a 'block' can reduce over it}}
  %x = optim.let sum(%g over block)
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot reduce a value of extent 'constant' over 'tensor'}}
  %x = optim.let sum(1 over tensor)
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot reduce a value of extent 'row' over 'row'}}
  %x = optim.let sum(sum(%g over row) over row)
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot reduce a value of extent 'row' over 'column'}}
  %x = optim.let sum(sum(%g over row) over column)
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad, %t: step) {
  // expected-error @below {{expected a requirement to fit the extent 'group', found 'tensor'}}
  optim.require %t > 0, "no"
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %h = optim.hyper "h" = 0 in [0, 1]
  // expected-error @below {{expected a state's condition to fit the extent 'constant', found 'group'}}
  %s = optim.state "s" : element if %h
  optim.update %s = %g, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %s = optim.state "s" : row
  // expected-error @below {{expected the value of target 1 to fit the extent 'row', found 'element'}}
  optim.update %s = %s + sum(%g over column), %p = %g
}

// -----

// No error: a coarser value broadcasts.
optim.rule @r(%p: param, %g: grad) {
  %s = optim.state "s" : row
  optim.update %s = sum(%g over row) / sum(%s over matrix), %p = 0
}
