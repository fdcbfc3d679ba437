// RUN: fusestep-opt %s -optim-lower-to-cpu=isa=avx2 | FileCheck %s --implicit-check-not=scf.for

// The input is read once. What the second stage needs of it waits on the stack.
// CHECK:     %[[IN:.+]] = llvm.load %{{.+}} -> !llvm.ptr
// CHECK:     %[[CODES:.+]] = llvm.load %{{.+}} -> !llvm.ptr
// CHECK:     %[[TOPS:.+]] = llvm.load %{{.+}} -> !llvm.ptr
// CHECK:     %[[STACK:.+]] = llvm.alloca %c1088_i64{{.*}} x f32
// CHECK:     scf.for %{{.+}} to %arg1 step %c1024_i64
// CHECK:       scf.for
// CHECK:         llvm.getelementptr %[[IN]][
// CHECK:         llvm.getelementptr %[[STACK]][
// CHECK-NEXT:    llvm.store

// Lanes past the end must not reach the maximum.
// CHECK:       scf.for
// CHECK:         %[[MASK:.+]] = arith.cmpi slt
// CHECK:         %[[KEPT:.+]] = arith.select %[[MASK]]
// CHECK:         %[[BETTER:.+]] = arith.cmpf ogt, %[[KEPT]], %[[PARTIAL:.+]] :
// CHECK-NEXT:    arith.select %[[BETTER]], %[[KEPT]], %[[PARTIAL]]

// The tile's four blocks end their reductions together, and only those that exist are stored.
// CHECK:       llvm.getelementptr %[[TOPS]][
// CHECK-NEXT:  llvm.intr.masked.store {{.*}} : vector<4xf32>

// CHECK:       scf.for
// CHECK-NOT:     llvm.getelementptr %[[IN]][
// CHECK:         llvm.getelementptr %[[STACK]][
// CHECK-NEXT:    llvm.load
// CHECK-NOT:     llvm.getelementptr %[[IN]][
// CHECK:         "llvm.x86.avx2.packuswb"
// CHECK:         llvm.store
// CHECK:       scf.for
// CHECK-NOT:     llvm.getelementptr %[[IN]][
// CHECK:         llvm.intr.masked.store %{{.+}} : vector<8xi8>
optim.plan @p block 256 {
  %in = optim.buffer "in" grad : f32 per element
  %codes = optim.buffer "codes" state : ui8 per element
  %tops = optim.buffer "tops" state : f32 per block
  optim.phase sweep {
    %x = optim.load %in : f32
    %top = optim.reduce max %x over block
    optim.store %top, %tops : f32
    %y = arith.divf %x, %top : f32
    %code = arith.fptosi %y : f32 to i32
    optim.store %code, %codes : i32
  }
}
