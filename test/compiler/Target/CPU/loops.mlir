// DEFINE: %{check} = FileCheck %s --implicit-check-not=scf.for --implicit-check-not=arith.mulf
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx512 | %{check} -D#LANES=16
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx2 | %{check} -D#LANES=8
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=neon | %{check} -D#LANES=4
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=generic | %{check} -D#LANES=4
// RUN: not fusestep-opt %s -optim-lower-to-cpu=isa=mmx 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: unknown instruction set 'mmx'

// A scalar phase has no loop, and returns the number of a requirement that fails.
// CHECK-LABEL: func.func @p_scalar0(%arg0: !llvm.ptr, %arg1: i64) -> i32
// CHECK:      %[[OK:.+]] = arith.constant 0 : i32
// CHECK:      %[[HOLDS:.+]] = arith.cmpf ord
// CHECK-NEXT: %[[FIRST:.+]] = arith.constant 1 : i32
// CHECK-NEXT: %[[STATUS:.+]] = arith.select %[[HOLDS]], %[[OK]], %[[FIRST]]
// CHECK:      return %[[STATUS]]

// A sweep is a loop of whole vectors and then a masked one, both counting in 64 bits.
// CHECK-LABEL: func.func @p_sweep1(%arg0: !llvm.ptr, %arg1: i64) -> i32
// CHECK:     llvm.load %{{.+}} -> f32
// CHECK:     scf.for %{{.+}} to %[[WHOLE:[0-9]+]] step %c[[#WIDTH:]]_i64{{.*}} : i64
// CHECK-NOT:   masked
// CHECK:       llvm.load %{{.+}} {alignment = 1 : i64} : !llvm.ptr -> vector<[[#WIDTH]]xf32>
// CHECK:       arith.mulf %{{.+}} : vector<[[#WIDTH]]xf32>
// CHECK:       llvm.store %{{.+}} {alignment = 1 : i64} : vector<[[#WIDTH]]xf32>
// CHECK:     scf.for %{{.+}} = %[[WHOLE]] to %arg1 step %c[[#LANES]]_i64{{.*}} : i64
// CHECK:       %[[MASK:.+]] = arith.cmpi slt, %{{.+}} : vector<[[#LANES]]xi32>
// CHECK:       llvm.intr.masked.load %{{.+}}, %[[MASK]],
// CHECK:       arith.mulf %{{.+}} : vector<[[#LANES]]xf32>
// CHECK:       llvm.intr.masked.store %{{.+}}, %[[MASK]] {
optim.plan @p {
  %param = optim.buffer "param" param : f32 per element
  %hypers = optim.buffer "hypers" hypers : f64 per group
  %scalars = optim.buffer "scalars" scalars : f32 per tensor
  optim.phase scalar {
    %h = optim.load %hypers : f64
    %given = arith.cmpf ord, %h, %h : f64
    cf.assert %given, "set h"
  }
  optim.phase sweep {
    %s = optim.load %scalars : f32
    %p = optim.load %param : f32
    %new = arith.mulf %p, %s : f32
    optim.store %new, %param : f32
  }
}
