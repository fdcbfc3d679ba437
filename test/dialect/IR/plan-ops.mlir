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

// CHECK-LABEL: optim.plan @unscheduled {
// CHECK-NEXT:    %w = optim.buffer "w" window : i11 per element
// CHECK:         %0 = optim.reduce sum %cst over row
// CHECK-NEXT:    %1 = optim.reduce min %0 per row over tensor
// CHECK-NEXT:    %2 = optim.pool quantile %1, %1, %1 over global key 7
// CHECK-NEXT:    %3 = optim.spread %2 per matrix : f64
optim.plan @unscheduled {
  %w = optim.buffer "w" window : i11 per element
  %x = arith.constant 1.0 : f32
  %0 = optim.reduce sum %x per element over row
  %1 = optim.reduce min %0 per row over tensor
  %2 = optim.pool quantile %1, %1, %1 over global key 7
  %3 = optim.spread %2 per matrix : f64
}

// CHECK-LABEL: optim.plan @phases {
// CHECK-NEXT:    %bits = optim.buffer "bits" state : ui1 per element
// CHECK-NEXT:    %total = optim.buffer "total" total : f32 per matrix
// CHECK-NEXT:    optim.phase sweep {
// CHECK-NEXT:      %0 = optim.position
// CHECK:         optim.phase columns {
// CHECK:           optim.accumulate max %cst into %total
// CHECK:         optim.phase pool {
// CHECK-NEXT:      optim.gather sum 2 into 1 over group key 3
optim.plan @phases {
  %bits = optim.buffer "bits" state : ui1 per element
  %total = optim.buffer "total" total : f32 per matrix
  optim.phase sweep {
    %0 = optim.position
    optim.store %0, %bits : i32
  }
  optim.phase columns {
    %x = arith.constant 1.0 : f32
    optim.accumulate max %x into %total
  }
  optim.phase pool { optim.gather sum 2 into 1 over group key 3 }
}
