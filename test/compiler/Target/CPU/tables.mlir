// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx512 | FileCheck %s --check-prefixes=CHECK,ONE -DPERMUTE=llvm.x86.avx512.permvar.sf.512
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx2 | FileCheck %s --check-prefixes=CHECK,TWO -DPERMUTE=llvm.x86.avx2.permps
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=neon | FileCheck %s --check-prefixes=CHECK,TWO -DPERMUTE=llvm.aarch64.neon.tbl2
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=generic | FileCheck %s --check-prefix=NONE --implicit-check-not=call_intrinsic

// The tail shows one register's work. A table too long for one permute is read in halves.
// CHECK:     llvm.intr.masked.load
// CHECK:     llvm.call_intrinsic "[[PERMUTE]]"
// ONE-NOT:   arith.select
// TWO:       llvm.call_intrinsic "[[PERMUTE]]"
// TWO:       arith.select
// CHECK-NOT: llvm.call_intrinsic
// CHECK:     llvm.intr.masked.store

// NONE:          llvm.intr.masked.load
// NONE-COUNT-15: arith.select
optim.plan @p {
  %codes = optim.buffer "codes" state : ui8 per element
  %param = optim.buffer "param" param : f32 per element
  optim.phase sweep {
    %i = optim.load %codes : i32
    %x = optim.lookup %i in [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0,
                             8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0] : f32
    optim.store %x, %param : f32
  }
}
