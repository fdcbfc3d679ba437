// What follows an exponent must not be dropped in silence.
// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{expected a number that fits f64, found '1e-0.5'}}
optim.func @f(%x) { optim.yield 1e-0.5 }

// -----

// expected-error @below {{expected a number that fits f64, found '1e5.5'}}
optim.func @f(%x) { optim.yield 1e5.5 }

// -----

// expected-error @below {{expected a number that fits f64, found '1e1_0'}}
optim.func @f(%x) { optim.yield 1e1_0 }
