// RUN: fusestep-opt %s | fusestep-opt | FileCheck %s
// RUN: fusestep-opt %s -mlir-print-op-generic | fusestep-opt | FileCheck %s

// CHECK:      optim.plan @blocks block 64 {
// CHECK-NEXT:   %codes = optim.buffer "codes" state : ui8 per element
// CHECK-NEXT:   %scalars = optim.buffer "scalars" scalars : f32 times 3 per tensor
// CHECK-NEXT:   optim.phase scalar {
// CHECK-NEXT:     %0 = optim.load %scalars[2] : f32
// CHECK-NEXT:     optim.store %0, %scalars[1] : f32
// CHECK:        optim.phase sweep {
// CHECK-NEXT:     %0 = optim.load %codes : i32
// CHECK-NEXT:     %1 = optim.lookup %0 in [1.000000e+00, 2.000000e+00] : f32
// CHECK-NEXT:     %2 = optim.reduce max %1 over block
// CHECK-NEXT:     optim.store %0, %codes : i32
optim.plan @blocks block 64 {
  %c = optim.buffer "codes" state : ui8 per element
  %s = optim.buffer "scalars" scalars : f32 times 3 per tensor
  optim.phase scalar {
    %0 = optim.load %s[2] : f32
    optim.store %0, %s[1] : f32
  }
  optim.phase sweep {
    %0 = optim.load %c[0] : i32
    %1 = optim.lookup %0 in [1.0, 2.0] : f32
    %2 = optim.reduce max %1 over block
    optim.store %0, %c : i32
  }
}

// CHECK: optim.plan @empty {
optim.plan @empty {}
