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
