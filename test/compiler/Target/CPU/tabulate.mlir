// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=vbmi | FileCheck %s --check-prefixes=CHECK,VBMI
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx512 | FileCheck %s --check-prefixes=CHECK,PLAIN

// A long chain on a byte becomes a table where bytes can be permuted.
// CHECK-LABEL: func.func @byte_sweep0
// VBMI-NOT:    arith.divf
// VBMI:        vpermi2var.qi.512
// VBMI-NOT:    arith.divf
// PLAIN:       arith.divf
optim.plan @byte {
  %codes = optim.buffer "codes" state : ui8 per element
  %param = optim.buffer "param" param : f32 per element
  optim.phase sweep {
    %c = arith.constant 3.0 : f32
    %code = optim.load %codes : i32
    %0 = arith.sitofp %code : i32 to f32
    %1 = arith.divf %0, %c : f32
    %2 = math.fma %1, %1, %c : f32
    %3 = arith.divf %0, %2 : f32
    %4 = arith.subf %3, %c : f32
    %5 = math.absf %4 : f32
    %6 = arith.mulf %5, %1 : f32
    optim.store %6, %param : f32
  }
}

// A nibble's table fits one register. It stops short of what a folder would round otherwise.
// CHECK-LABEL: func.func @nibble_sweep0
// CHECK-NOT:   arith.mulf
// CHECK:       dense<[0.000000e+00, 1.000000e+00, 4.000000e+00, 9.000000e+00,
// CHECK:       permvar.sf.512
// CHECK:       math.exp
optim.plan @nibble {
  %codes = optim.buffer "codes" state : ui4 per element
  %param = optim.buffer "param" param : f32 per element
  optim.phase sweep {
    %code = optim.load %codes : i32
    %0 = arith.sitofp %code : i32 to f32
    %1 = arith.mulf %0, %0 : f32
    %2 = math.exp %1 : f32
    optim.store %2, %param : f32
  }
}

// Two codes make no table, and nor does a NaN, whose bits may matter.
// CHECK-LABEL: func.func @neither_sweep0
// CHECK-NOT:   call_intrinsic
optim.plan @neither {
  %a = optim.buffer "a" state : ui4 per element
  %b = optim.buffer "b" state : ui4 per element
  %param = optim.buffer "param" param : f32 per element
  optim.phase sweep {
    %i = optim.load %a : i32
    %j = optim.load %b : i32
    %x = arith.sitofp %i : i32 to f32
    %y = arith.sitofp %j : i32 to f32
    %0 = arith.divf %x, %x : f32
    %1 = arith.mulf %x, %y : f32
    %2 = arith.addf %0, %1 : f32
    optim.store %2, %param : f32
  }
}
