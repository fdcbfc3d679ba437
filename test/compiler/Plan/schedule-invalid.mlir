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

optim.plan @p {
  %g = optim.buffer "grad" grad : f32 per element
  %x = optim.load %g : f32
  // expected-error @below {{reductions over 'tensor' are not supported}}
  %sum = optim.reduce sum %x over tensor
}

// -----

optim.plan @p {
  // expected-error @below {{state of extent 'row' is not supported}}
  %s = optim.buffer "s" state : f32 per row
}
