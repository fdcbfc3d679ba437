// RUN: fusestep-opt %s | fusestep-opt | FileCheck %s
// RUN: fusestep-opt %s -mlir-print-op-generic | fusestep-opt | FileCheck %s

optim.func @f(%a, %b, %c) {
  // CHECK: optim.let select(%arg0, %arg1, clamp(%arg2, 0, 1)){{$}}
  %0 = optim.let select(%a, %b, clamp(%c, 0, 1))
  // CHECK: optim.let min(%arg0, max(%arg1, %arg2)){{$}}
  %1 = optim.let min(%a, max(%b, %c))
  // CHECK: optim.let abs(sqrt(exp(log(tanh(%arg0))))){{$}}
  %2 = optim.let abs(sqrt(exp(log(tanh(%a)))))
  // CHECK: optim.let floor(round(sign(%arg0))){{$}}
  %3 = optim.let floor(round(sign(%a)))
  // CHECK: optim.let pow(%arg0, copysign(%arg1, %arg2)){{$}}
  %4 = optim.let pow(%a, copysign(%b, %c))
  // CHECK: optim.let finite(%arg0) or not given(%arg1) and %arg2 == 0{{$}}
  %5 = optim.let finite(%a) or not given(%b) and %c == 0
  // CHECK: optim.let lookup(int(exponent(%arg0)), 1, 2, 3, 4){{$}}
  %6 = optim.let lookup(int(exponent(%a)), 1, 2, 3, 4)
  // CHECK: optim.let tabulate(8, @g(%arg0, 1)) + @g(%arg1, %arg2){{$}}
  %7 = optim.let tabulate(8, @g(%a, 1)) + @g(%b, %c)
  // CHECK: optim.let sum(%arg0 over group) + max(%arg0 over tensor) + min(%arg0 over matrix){{$}}
  %8 = optim.let sum(%a over group) + max(%a over tensor) + min(%a over matrix)
  // CHECK: optim.let sum(%arg0 over row) + sum(%arg0 over column) + sum(%arg0 over block){{$}}
  %9 = optim.let sum(%a over row) + sum(%a over column) + sum(%a over block)
  optim.yield 0
}

optim.func @g(%i, %x) { optim.yield %i * %x }
