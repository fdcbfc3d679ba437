// RUN: fusestep-opt %s | fusestep-opt | FileCheck %s
// RUN: fusestep-opt %s -mlir-print-op-generic | fusestep-opt | FileCheck %s

optim.func @f(%a, %b, %c) {
  // A number prints in the shortest form that reads back exactly.
  // CHECK: optim.let 1{{$}}
  %0 = optim.let 1
  // CHECK: optim.let 2{{$}}
  %1 = optim.let 2.0
  // CHECK: optim.let 3{{$}}
  %2 = optim.let 3.
  // CHECK: optim.let 0.1{{$}}
  %3 = optim.let 0.1
  // CHECK: optim.let 1e-08{{$}}
  %4 = optim.let 1e-8
  // CHECK: optim.let 1500{{$}}
  %5 = optim.let 1.5e+3
  // CHECK: optim.let 1000{{$}}
  %6 = optim.let 1E3
  // CHECK: optim.let 1e+100{{$}}
  %7 = optim.let 1e+100
  // CHECK: optim.let 0.30000000000000004{{$}}
  %8 = optim.let 0.30000000000000004
  // CHECK: optim.let 5e-324{{$}}
  %9 = optim.let 5e-324
  // CHECK: optim.let 1.7976931348623157e+308{{$}}
  %10 = optim.let 1.7976931348623157e+308
  // CHECK: optim.let 36893488147419103232{{$}}
  %11 = optim.let 36893488147419103232
  // CHECK: optim.let inf{{$}}
  %12 = optim.let inf
  // CHECK: optim.let -inf{{$}}
  %13 = optim.let -inf
  // CHECK: optim.let -0{{$}}
  %14 = optim.let -0

  // A sign after a whole exponent is an operator.
  // CHECK: optim.let 100 - 0.01 + 1{{$}}
  %15 = optim.let 1e2-1e-2+1
  optim.yield 0
}
