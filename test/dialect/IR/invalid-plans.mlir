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

// -----

func.func @f(%x: f32) {
  // expected-error @below {{cannot take a sum per row over column}}
  %y = optim.reduce sum %x per row over column
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{cannot take a sum per element over matrix}}
  %y = optim.reduce sum %x over matrix
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{cannot take a max per element over group}}
  %y = optim.reduce max %x over group
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{cannot take a quantile per element over tensor}}
  %y = optim.reduce quantile %x over tensor
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{cannot give 'f64'}}
  %y = "optim.reduce"(%x) <{kind = 0 : i32, extent = 5 : i32}> : (f32) -> f64
  return
}

// -----

func.func @f(%x: f64) {
  // expected-error @below {{expected the extent 'group' or 'global'}}
  %y = optim.pool sum %x over tensor key 0
  return
}

// -----

func.func @f(%x: f64) {
  // expected-error @below {{expected 3 input(s)}}
  %y = optim.pool quantile %x over group key 0
  return
}

// -----

optim.plan @p {
  // expected-error @below {{cannot hold 'i65'}}
  %w = optim.buffer "w" window : i65 per element
}

// -----

optim.plan @p {
  %s = optim.buffer "s" state : f32 per row
  optim.phase sweep {
    %x = arith.constant 0.0 : f32
    // expected-error @below {{expected a sum, max or min into a total}}
    optim.accumulate sum %x into %s
  }
}

// -----

optim.plan @p {
  %t = optim.buffer "t" total : f64 per tensor
  optim.phase scalar {
    %x = arith.constant 0.0 : f32
    // expected-error @below {{cannot be in a phase of kind 'scalar'}}
    optim.accumulate sum %x into %t
  }
}

// -----

optim.plan @p {
  optim.phase sweep {
    // expected-error @below {{cannot be in a phase of kind 'sweep'}}
    optim.gather sum 0 into 0 over group key 0
  }
}

// -----

optim.plan @p {
  optim.phase sweep {
    %x = arith.constant 0.0 : f32
    // expected-error @below {{cannot be in a phase of kind 'sweep'}}
    %y = optim.reduce sum %x over row
  }
}

// -----

optim.plan @p {
  optim.phase sweep {
    %x = arith.constant 0.0 : f32
    // expected-error @below {{cannot be in a phase of kind 'sweep'}}
    %y = optim.spread %x per row : f32
  }
}

// -----

optim.plan @p {
  optim.phase rows {
    // expected-error @below {{cannot be in a phase of kind 'rows'}}
    %i = optim.position
  }
}

// -----

optim.plan @p {
  optim.phase pool {
    // expected-error @below {{cannot be in a phase of kind 'pool'}}
    %x = arith.constant 0.0 : f32
  }
}

// -----

optim.plan @p {
  %x = arith.constant 1.0 : f32
  // expected-error @below {{has the wrong operands for product}}
  %y = optim.matrix product %x : f32 times %x
}

// -----

optim.plan @p {
  %x = arith.constant 1.0 : f32
  // expected-error @below {{can only overwrite an addend that is a buffer}}
  %y = optim.matrix leading %x : f32 plus %x : f32 {into}
}

// -----

optim.plan @p {
  %basis = optim.buffer "basis" state : f32 per element
  optim.phase call {
    // expected-error @below {{needs a buffer for its slots}}
    optim.call leading %basis plus %basis into %basis {guard = 0 : i64}
  }
}

// -----

optim.plan @p {
  %x = arith.constant 1.0 : f32
  // expected-error @below {{expected to be the only use of an 'optim.reduce'}}
  %y = optim.exchange %x across rows : f32
}
