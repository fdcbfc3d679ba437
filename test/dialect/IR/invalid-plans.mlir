// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

optim.plan @p {
  %b = optim.buffer "b" state : f16 per element
  // expected-error @below {{two buffers are named "b"}}
  %c = optim.buffer "b" state : f32 per element
}

// -----

optim.plan @p {
  // expected-error @below {{needs a plan with a 'block'}}
  %b = optim.buffer "b" state : f32 per block
}

// -----

optim.plan @p {
  // expected-error @below {{cannot hold 'i16'}}
  %b = optim.buffer "b" state : i16 per element
}

// -----

optim.plan @p {
  %b = optim.buffer "b" state : f16 per element
  // expected-error @below {{expected a slot below 1, found 1}}
  %x = optim.load %b[1] : f32
}

// -----

optim.plan @p {
  %b = optim.buffer "b" state : f16 per element
  %x = arith.constant 0 : i32
  // expected-error @below {{expected a value of type 'f32', found 'i32'}}
  optim.store %x, %b : i32
}

// -----

func.func @f(%b: !optim.buffer) {
  // expected-error @below {{expected the result of 'optim.buffer'}}
  %x = optim.load %b : f32
  return
}

// -----

func.func @f(%i: i32) {
  // expected-error @below {{expected a table whose length is a power of two from 2 to 256, found 3}}
  %x = optim.lookup %i in [1.0, 2.0, 3.0] : f32
  return
}
