// MLIR balances angle brackets before it hands an attribute to its dialect.
// RUN: fusestep-opt %s -mlir-print-op-generic | fusestep-opt | FileCheck %s

optim.func @f(%a, %b, %c) {
  // CHECK: optim.let %arg0 < %arg1{{$}}
  %0 = optim.let %a < %b
  // CHECK: optim.let %arg0 <= %arg1{{$}}
  %1 = optim.let %a <= %b
  // CHECK: optim.let %arg0 > %arg1{{$}}
  %2 = optim.let %a > %b
  // CHECK: optim.let select(%arg0 >= %arg1, 1, 2){{$}}
  %3 = optim.let select(%a >= %b, 1, 2)
  optim.yield 0
}
