// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{expected the arguments (%p: param, %g: grad) or (%p: param, %g: grad, %t: step)}}
optim.rule @r(%g: grad, %p: param) { optim.update %p = %g }

// -----

// expected-error @below {{expected the arguments (%p: param, %g: grad) or (%p: param, %g: grad, %t: step)}}
optim.rule @r(%p: param) { optim.update %p = 0 }

// -----

// expected-error @below {{expected the arguments (%p: param, %g: grad) or (%p: param, %g: grad, %t: step)}}
optim.rule @r(%p: param, %g: grad, %t: step, %u: step) { optim.update %p = %g }

// -----

// expected-error @below {{must end with 'optim.update'}}
optim.rule @r(%p: param, %g: grad) {}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{'arith.constant' op is not allowed in optim.rule}}
  %c = arith.constant 1.0 : f32
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a name of letters, digits and '_', found "a-b"}}
  %h = optim.hyper "a-b" = 0 in [0, 1]
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{found "8bit"}}
  %o = optim.option "8bit" = true
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{found ""}}
  %s = optim.state "" : element
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the name "step" is reserved}}
  %s = optim.state "step" : element
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the name "fusestep_x" is reserved}}
  %o = optim.option "fusestep_x" = true
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected 'in' and a range, such as [0, inf)}}
  %h = optim.hyper "h" = 0 [0, 1]
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a number that fits f64, found 'true'}}
  %h = optim.hyper "h" = true in [0, 1]
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the range [1, 0] is empty}}
  %h = optim.hyper "h" = 0 in [1, 0]
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a default in (0, 1], found 0}}
  %h = optim.hyper "h" = 0 in (0, 1]
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a default in [0, 1), found 1}}
  %a, %b = optim.hyper "h" = (0, 1) in [0, 1)
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{state cannot have the extent 'block'}}
  %s = optim.state "s" : block
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{state cannot have the extent 'constant'}}
  %s = optim.state "s" : constant
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected 'nonnegative', 'precise', 'window' or 'shape', found 'positive'}}
  %s = optim.state "s" : element, positive
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %h = optim.hyper "x" = 0 in [0, 1]
  // expected-error @below {{the name "x" is declared twice}}
  %o = optim.option "x" = true
  optim.update %p = %g
}

// -----

// expected-error @below {{target 2 is neither the parameter nor a state}}
optim.rule @r(%p: param, %g: grad) { optim.update %p = 0, %g = 0 }

// -----

// expected-error @below {{target 2 is assigned twice}}
optim.rule @r(%p: param, %g: grad) { optim.update %p = 0, %p = 1 }

// -----

optim.rule @r(%p: param, %g: grad) {
  %s = optim.state "s" : element
  // expected-error @below {{the parameter is never assigned}}
  optim.update %s = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %s = optim.state "s" : element
  // expected-error @below {{the state "s" is never assigned}}
  optim.update %p = %g
}

// -----

// expected-error @below {{expects parent op 'optim.rule'}}
%s = optim.state "s" : element

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{state cannot have the extent 'global'}}
  %s = optim.state "s" : global
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the name "grad_norm" is reserved}}
  %s = optim.state "grad_norm" : group
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected true, false or a whole number}}
  %o = optim.option "o" = 1.5
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected the trait "axes", "epsilon", "aspect" or "exceeds OPTION", found "rank"}}
  %n = optim.trait "rank"
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{only a reduction can give a value for each block}}
  %x = optim.let 1 per block
  optim.update %p = %g
}
