// RUN: fusestep-opt %s -optim-schedule | FileCheck %s

// Only what the sweep needs is handed over, and each phase has its own constants.
// CHECK-LABEL: @hoists
// CHECK:      %scalars = optim.buffer "scalars" scalars : f32 per tensor
// CHECK-NEXT: optim.phase scalar {
// CHECK-NEXT:   arith.constant 5.000000e-01 : f64
// CHECK-NEXT:   optim.load %step
// CHECK-NEXT:   math.powf
// CHECK-NEXT:   %[[S:.+]] = arith.truncf
// CHECK-NEXT:   optim.store %[[S]], %scalars : f32
// CHECK-NEXT: }
// CHECK-NEXT: optim.phase sweep {
// CHECK-NEXT:   %[[S:.+]] = optim.load %scalars : f32
// CHECK-NEXT:   %[[P:.+]] = optim.load %param
// CHECK-NEXT:   arith.mulf %[[P]], %[[S]]
optim.plan @hoists {
  %param = optim.buffer "param" param : f32 per element
  %step = optim.buffer "step" step : i64 per tensor
  %p = optim.load %param : f32
  %t = optim.load %step : f64
  %half = arith.constant 0.5 : f64
  %wide = math.powf %half, %t : f64
  %s = arith.truncf %wide : f64 to f32
  %new = arith.mulf %p, %s : f32
  optim.store %new, %param : f32
}

// A truth crosses as the bits of an integer.
// CHECK-LABEL: @truth
// CHECK:      optim.phase scalar {
// CHECK:        cf.assert
// CHECK-NEXT:   arith.extui %{{.+}} : i1 to i32
// CHECK-NEXT:   arith.bitcast %{{.+}} : i32 to f32
// CHECK:      optim.phase sweep {
// CHECK:        arith.bitcast %{{.+}} : f32 to i32
// CHECK-NEXT:   %[[C:.+]] = arith.trunci %{{.+}} : i32 to i1
// CHECK:        arith.select %[[C]]
optim.plan @truth {
  %param = optim.buffer "param" param : f32 per element
  %hypers = optim.buffer "hypers" hypers : f64 per group
  %h = optim.load %hypers : f64
  %given = arith.cmpf ord, %h, %h : f64
  cf.assert %given, "set h"
  %p = optim.load %param : f32
  %minus = arith.negf %p : f32
  %new = arith.select %given, %p, %minus : f32
  optim.store %new, %param : f32
}

// A reduction over blocks needs no second sweep, and nothing is left for a scalar phase.
// CHECK-LABEL: @blocks
// CHECK:      optim.phase scalar {
// CHECK-NEXT: }
// CHECK:      optim.phase sweep {
// CHECK-NEXT:   optim.load
// CHECK-NEXT:   optim.reduce
// CHECK-NEXT:   arith.divf
// CHECK-NEXT:   optim.store
// CHECK-NOT:  optim.phase
optim.plan @blocks block 32 {
  %param = optim.buffer "param" param : f32 per element
  %p = optim.load %param : f32
  %top = optim.reduce max %p over block
  %new = arith.divf %p, %top : f32
  optim.store %new, %param : f32
}
