// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx512 | FileCheck %s -D#TAIL=16
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx2 | FileCheck %s -D#TAIL=8
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=neon | FileCheck %s -D#TAIL=8

// A plane of bits is read and written in whole bytes, even where a register has only four lanes.
// CHECK-LABEL: func.func @p_sweep0
// CHECK: scf.for
// CHECK:   llvm.bitcast {{.*}} to vector<[[#WIDTH:]]xi1>
// CHECK:   llvm.bitcast {{.*}} : vector<[[#WIDTH]]xi1> to vector<[[#div(WIDTH,8)]]xi8>
// CHECK: scf.for {{.*}} step %c[[#TAIL]]_i64
// CHECK:   llvm.intr.masked.load {{.*}} -> vector<[[#div(TAIL,8)]]xi8>
// Bits past the end are zero, so that saved state does not depend on the CPU.
// CHECK:   %[[KEPT:.+]] = arith.select {{.*}} vector<[[#TAIL]]xi1>
// CHECK:   llvm.bitcast %[[KEPT]]
// CHECK:   llvm.intr.masked.store {{.*}} : vector<[[#div(TAIL,8)]]xi8>
optim.plan @p {
  %plane = optim.buffer "plane" state : ui1 per element
  optim.phase sweep {
    %old = optim.load %plane : i32
    %index = optim.position
    %new = arith.xori %old, %index : i32
    optim.store %new, %plane : i32
  }
}
