// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx512 | FileCheck %s -D#LANES=16
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx2 | FileCheck %s -D#LANES=8
// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=neon | FileCheck %s -D#LANES=4

// A tensor's total stays in a register through both loops. Lanes past the end count as the
// identity, and the call's result joins the total in f64.
// CHECK-LABEL: func.func @tensor_sweep0
// CHECK:      %[[WHOLE:.+]] = scf.for {{.*}} -> (vector<[[#LANES]]xf32>)
// CHECK-NOT:    store
// CHECK:      scf.for {{.*}} iter_args(%{{.+}} = %[[WHOLE]])
// CHECK:        %[[MASK:.+]] = arith.cmpi slt
// CHECK:        %[[IDENTITY:.+]] = arith.constant dense<0xFF800000>
// CHECK-NEXT:   arith.select %[[MASK]], %{{.+}}, %[[IDENTITY]]
// CHECK-NOT:    store
// CHECK:      arith.extf %{{.+}} : f32 to f64
// CHECK:      arith.cmpf ogt, {{.*}} : f64
// CHECK:      llvm.store {{.*}} : f64
optim.plan @tensor {
  %grad = optim.buffer "grad" grad : f32 per element
  %total = optim.buffer "total" total : f64 per tensor
  optim.phase sweep {
    %g = optim.load %grad : f32
    optim.accumulate max %g into %total
  }
}

// A pool has no kernel.
// CHECK-NOT: func.func
optim.plan @pooled {
  optim.phase pool { optim.gather sum 0 into 0 over group key 0 }
}

// Along a long row, the row's total is in a register and the columns' are added to in memory.
// Short rows go by way of a tile, so the arithmetic is on whole vectors there too.
// CHECK-LABEL: func.func @grid_sweep0
// CHECK:     scf.if
// CHECK:       scf.for {{.*}} -> (vector<[[#LANES]]xf32>)
// CHECK:         %[[SQUARE:.+]] = arith.mulf {{.*}} : vector<[[#WIDTH:]]xf32>
// CHECK:         %[[COLUMNS:.+]] = llvm.load {{.*}} -> vector<[[#WIDTH]]xf32>
// CHECK-NEXT:    %[[SUMS:.+]] = arith.addf %[[COLUMNS]], %[[SQUARE]]
// CHECK-NEXT:    llvm.store %[[SUMS]]
// CHECK:     } else {
// CHECK:         arith.mulf {{.*}} : vector<[[#WIDTH]]xf32>
// CHECK-NOT: {{arith.mulf .* : f32|gather|scatter}}
optim.plan @grid {
  %grad = optim.buffer "grad" grad : f32 per element
  %rows = optim.buffer "rows" total : f32 per row
  %columns = optim.buffer "columns" total : f32 per column
  optim.phase sweep {
    %g = optim.load %grad : f32
    %square = arith.mulf %g, %g : f32
    optim.accumulate sum %square into %rows
    optim.accumulate sum %square into %columns
  }
}
