// RUN: fusestep-opt %s -optim-lower-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=scf. --implicit-check-not=arith. --implicit-check-not=math.

// CHECK-LABEL: llvm.func @loop
// CHECK: llvm.cond_br
// CHECK: llvm.intr.fma
func.func @loop(%x: vector<8xf32>, %begin: i64, %end: i64, %step: i64) -> vector<8xf32> {
  %last = scf.for %i = %begin to %end step %step iter_args(%y = %x) -> vector<8xf32> : i64 {
    %next = math.fma %y, %x, %x : vector<8xf32>
    scf.yield %next : vector<8xf32>
  }
  return %last : vector<8xf32>
}

// These intrinsics would become a call for each lane.
// CHECK-LABEL: llvm.func @polynomials
// CHECK-NOT: llvm.intr.{{exp|log|tanh}}
// CHECK:     llvm.return
func.func @polynomials(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.exp %x : vector<8xf32>
  %1 = math.log %0 : vector<8xf32>
  %2 = math.tanh %1 : vector<8xf32>
  return %2 : vector<8xf32>
}

// Must not fire: schedules need all of f64.
// CHECK-LABEL: llvm.func @wide
// CHECK-NEXT: llvm.intr.exp
func.func @wide(%x: f64) -> f64 {
  %0 = math.exp %x : f64
  return %0 : f64
}
