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
  %h = optim.hyper "h" = 0 in [0, 1]
  // expected-error @below {{expected the condition of 'precise' to fit the extent 'constant', found 'group'}}
  %s = optim.state "s" : element, precise(%h)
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

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot reduce a value of extent 'group' over 'global'}}
  optim.update %p = sum(sum(%g over group) over global)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{a quantile takes a value and a weight for each tensor, and a fraction for the group}}
  optim.update %p = quantile(%g, 1, 0.5 over group)
}

// -----

optim.rule @r(%p: param, %g: grad, %t: step) {
  // expected-error @below {{and a fraction for the group}}
  optim.update %p = quantile(%t, 1, 1 / %t over group)
}

// -----

optim.rule @r(%p: param, %g: grad, %t: step) {
  // expected-error @below {{the argument of 'random' must be a constant}}
  optim.update %p = random(%t)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %axes = optim.trait "axes"
  // expected-error @below {{expected a state's condition to fit the extent 'constant', found 'tensor'}}
  %s = optim.state "s" : group if %axes
  optim.update %s = 0, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %large = optim.let size(tensor) > 9
  // expected-error @below {{expected a state's condition to fit the extent 'constant', found 'tensor'}}
  %s = optim.state "s" : element if %large
  optim.update %s = 0, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %s = optim.state "s" : group
  // expected-error @below {{a requirement is checked before the step, so it cannot depend on state or on a reduction}}
  optim.require %s < 1, "no"
  optim.update %s = %s + 1, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{cannot depend on state or on a reduction}}
  optim.require finite(sum(%g over group)), "no"
  optim.update %p = %g
}

// -----

optim.func @center(%x) {
  // expected-error @below {{a loop whose count depends on a trait cannot reduce over 'group', since not every tensor would take part}}
  optim.yield %x - mean(%x over group)
}
optim.rule @r(%p: param, %g: grad) {
  %axes = optim.trait "axes"
  // expected-note @below {{called from here}}
  optim.update %p = repeat(%axes, @center(%g))
}

// -----

optim.func @twice(%x) { optim.yield 2 * %x }
optim.rule @r(%p: param, %g: grad) {
  %axes = optim.trait "axes"
  %s = optim.state "s" : group
  // expected-error @below {{expected the value of target 1 to fit the extent 'group', found 'tensor'}}
  optim.update %s = repeat(%axes, @twice(1)), %p = %g
}
