// RUN: fusestep-opt %s -optim-schedule -split-input-file -verify-diagnostics

optim.plan @p {
  // expected-error @below {{expected a plan that is expanded and not scheduled}}
  %x = optim.let 1
}

// -----

optim.plan @p {
  // expected-error @below {{expected a plan that is expanded and not scheduled}}
  optim.phase sweep {}
}

// -----

// expected-error @below {{a pool is needed by another that is not of a later epoch}}
optim.plan @p {
  %x = arith.constant 1.0 : f64
  %y = optim.pool sum %x over group key 1
  %z = optim.pool sum %y over group key 0
}
