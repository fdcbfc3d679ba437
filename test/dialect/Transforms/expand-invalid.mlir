// RUN: fusestep-opt %s -optim-expand -split-input-file -verify-diagnostics

optim.plan @p {
  // expected-error @below {{cannot be expanded}}
  %x = builtin.unrealized_conversion_cast to !optim.value
}
