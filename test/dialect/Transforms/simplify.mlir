// RUN: fusestep-opt %s -optim-simplify | FileCheck %s

// CHECK-LABEL: @reciprocal
// CHECK: %[[ONE:.+]] = arith.constant 1.000000e+00 : f64
// CHECK: %[[X:.+]] = optim.load %b
// CHECK: %[[S:.+]] = optim.load %h
// CHECK-NEXT: %[[WIDE:.+]] = arith.divf %[[ONE]], %[[S]] : f64
// CHECK-NEXT: %[[R:.+]] = arith.truncf %[[WIDE]]
// CHECK-NEXT: arith.mulf %[[X]], %[[R]] : f32
optim.plan @reciprocal {
  %b = optim.buffer "b" state : f32 per element
  %h = optim.buffer "h" hypers : f64 times 2 per group
  %x = optim.load %b : f32
  %s64 = optim.load %h : f64
  %s = arith.truncf %s64 : f64 to f32
  %out = arith.divf %x, %s : f32
  optim.store %out, %b : f32
}

// Must not fire.
// CHECK-LABEL: @divisor_varies
// CHECK-NOT: arith.mulf
// CHECK: arith.divf %{{.+}} : f32
optim.plan @divisor_varies {
  %b = optim.buffer "b" state : f32 per element
  %h = optim.buffer "h" hypers : f64 times 2 per group
  %x = optim.load %b : f32
  %s64 = optim.load %h : f64
  %s = arith.truncf %s64 : f64 to f32
  %out = arith.divf %s, %x : f32
  optim.store %out, %b : f32
}

// Must not fire where an exact quotient counts, but may for a minimum.
// CHECK-LABEL: @thresholds
// CHECK: %[[FLOORED:.+]] = arith.divf %{{.+}} : f32
// CHECK-NEXT: math.floor %[[FLOORED]]
// CHECK: %[[TESTED:.+]] = arith.divf %{{.+}} : f32
// CHECK-NEXT: arith.cmpf oge, %[[TESTED]]
// CHECK: %[[LIMITED:.+]] = arith.mulf
// CHECK-NEXT: arith.cmpf olt, %[[LIMITED]]
optim.plan @thresholds {
  %b = optim.buffer "b" state : f32 per element
  %h = optim.buffer "h" hypers : f64 times 2 per group
  %x = optim.load %b : f32
  %s64 = optim.load %h : f64
  %s = arith.truncf %s64 : f64 to f32
  %one = arith.constant 1.0 : f32
  %first = arith.divf %x, %s : f32
  %whole = math.floor %first : f32
  %second = arith.divf %whole, %s : f32
  %reached = arith.cmpf oge, %second, %one : f32
  %chosen = arith.select %reached, %x, %whole : f32
  %third = arith.divf %chosen, %s : f32
  %less = arith.cmpf olt, %third, %one : f32
  %out = arith.select %less, %third, %one : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @factors
// CHECK: %[[X:.+]] = optim.load %b
// CHECK: %[[WIDE:.+]] = arith.mulf %{{.+}} : f64
// CHECK-NEXT: %[[F:.+]] = arith.truncf %[[WIDE]]
// CHECK-NEXT: %[[OUT:.+]] = arith.mulf %[[X]], %[[F]] : f32
// CHECK-NEXT: optim.store %[[OUT]]
optim.plan @factors {
  %b = optim.buffer "b" state : f32 per element
  %h = optim.buffer "h" hypers : f64 times 2 per group
  %x = optim.load %b : f32
  %s64 = optim.load %h : f64
  %s = arith.truncf %s64 : f64 to f32
  %r64 = optim.load %h[1] : f64
  %r = arith.truncf %r64 : f64 to f32
  %0 = arith.mulf %s, %x : f32
  %out = arith.mulf %0, %r : f32
  optim.store %out, %b : f32
}

// Must not fire: it would save nothing.
// CHECK-LABEL: @product_is_shared
// CHECK-NOT: arith.mulf %{{.+}} : f64
// CHECK: optim.store
optim.plan @product_is_shared {
  %b = optim.buffer "b" state : f32 per element
  %h = optim.buffer "h" hypers : f64 times 2 per group
  %x = optim.load %b : f32
  %s64 = optim.load %h : f64
  %s = arith.truncf %s64 : f64 to f32
  %r64 = optim.load %h[1] : f64
  %r = arith.truncf %r64 : f64 to f32
  %0 = arith.mulf %x, %s : f32
  %1 = arith.mulf %0, %r : f32
  %out = arith.addf %0, %1 : f32
  optim.store %out, %b : f32
}

// Must not fire.
// CHECK-LABEL: @one_factor
// CHECK: %[[XY:.+]] = arith.mulf
// CHECK-NEXT: arith.mulf %[[XY]]
optim.plan @one_factor {
  %b = optim.buffer "b" state : f32 times 2 per element
  %h = optim.buffer "h" hypers : f64 times 2 per group
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %s64 = optim.load %h : f64
  %s = arith.truncf %s64 : f64 to f32
  %0 = arith.mulf %x, %y : f32
  %out = arith.mulf %0, %s : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @square
// CHECK: arith.mulf %[[X:.+]], %[[X]] : f32
optim.plan @square {
  %b = optim.buffer "b" state : f32 per element
  %x = optim.load %b : f32
  %c = arith.constant 2.0 : f32
  %out = math.powf %x, %c : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @root
// CHECK: math.sqrt
optim.plan @root {
  %b = optim.buffer "b" state : f32 per element
  %x = optim.load %b : f32
  %c = arith.constant 0.5 : f32
  %out = math.powf %x, %c : f32
  optim.store %out, %b : f32
}

// Must not fire.
// CHECK-LABEL: @other_power
// CHECK: math.powf
optim.plan @other_power {
  %b = optim.buffer "b" state : f32 per element
  %x = optim.load %b : f32
  %c = arith.constant 0.3 : f32
  %out = math.powf %x, %c : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @offset
// CHECK: %[[I:.+]] = arith.fptosi
// CHECK-NEXT: optim.lookup %[[I]] in [3.000000e+00, 0.000000e+00, 1.000000e+00, 2.000000e+00]
optim.plan @offset {
  %b = optim.buffer "b" state : f32 per element
  %x = optim.load %b : f32
  %i = arith.fptosi %x : f32 to i32
  %c = arith.constant -5 : i32
  %0 = arith.addi %i, %c : i32
  %out = optim.lookup %0 in [0.0, 1.0, 2.0, 3.0] : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @wide_mask
// CHECK: %[[I:.+]] = arith.fptosi
// CHECK-NEXT: optim.lookup %[[I]] in [0.000000e+00, 1.000000e+00,
optim.plan @wide_mask {
  %b = optim.buffer "b" state : f32 per element
  %x = optim.load %b : f32
  %i = arith.fptosi %x : f32 to i32
  %c = arith.constant 255 : i32
  %0 = arith.andi %i, %c : i32
  %out = optim.lookup %0 in [0.0, 1.0, 2.0, 3.0] : f32
  optim.store %out, %b : f32
}

// Must not fire: the mask clears a bit that the table reads.
// CHECK-LABEL: @narrow_mask
// CHECK: %[[I:.+]] = arith.andi
// CHECK-NEXT: optim.lookup %[[I]]
optim.plan @narrow_mask {
  %b = optim.buffer "b" state : f32 per element
  %x = optim.load %b : f32
  %i = arith.fptosi %x : f32 to i32
  %c = arith.constant 254 : i32
  %0 = arith.andi %i, %c : i32
  %out = optim.lookup %0 in [0.0, 1.0, 2.0, 3.0] : f32
  optim.store %out, %b : f32
}
