// Rules are shorter to write than the plans that the pass takes.
// RUN: fusestep-opt %s -optim-apply-storage=formats=byte -optim-expand \
// RUN:   | FileCheck %s --implicit-check-not=optim.let --implicit-check-not=optim.func

optim.func @square(%x) { optim.yield %x * %x }
optim.format @byte : ui8 block 32 scales ["top"]
quantize(%x, %u) { optim.yield %x, max(%x over block) }
dequantize(%code, %top, %u) { optim.yield %code }

// CHECK-LABEL: @precision
// CHECK:      %[[G:.+]] = optim.load %grad : f32
// CHECK:      %[[T:.+]] = optim.load %step : f64
// CHECK-NEXT: %[[WIDE:.+]] = arith.mulf %[[T]], %[[T]] : f64
// CHECK-NEXT: %[[NARROW:.+]] = arith.truncf %[[WIDE]] : f64 to f32
// CHECK-NEXT: arith.divf %[[G]], %[[NARROW]] : f32
optim.rule @precision(%p: param, %g: grad, %t: step) { optim.update %p = %g / @square(%t) }

// In f32 the difference would be zero.
// CHECK-LABEL: @constants
// CHECK:      optim.load %grad
// CHECK-NEXT: %[[C:.+]] = arith.constant 1.000000e+00 : f32
// CHECK-NEXT: optim.store %[[C]]
optim.rule @constants(%p: param, %g: grad) {
  optim.update %p = select(2 > 1, 16777217 - pow(2, 24), %g)
}

// A NaN in the first operand survives.
// CHECK-LABEL: @maximum
// CHECK:      %[[P:.+]] = optim.load %param
// CHECK:      %[[G:.+]] = optim.load %grad
// CHECK-NEXT: %[[MORE:.+]] = arith.cmpf ogt, %[[G]], %[[P]]
// CHECK-NEXT: arith.select %[[MORE]], %[[G]], %[[P]]
optim.rule @maximum(%p: param, %g: grad) { optim.update %p = max(%p, %g) }

// CHECK-LABEL: @integers
// CHECK: arith.fptosi
// CHECK: arith.muli
// CHECK: arith.cmpf olt
// CHECK: arith.extui
// CHECK: arith.addi
// CHECK: arith.sitofp
// CHECK: arith.divf
optim.rule @integers(%p: param, %g: grad) { optim.update %p = (int(%g) * 3 + (%p < 0)) / 2 }

// CHECK-LABEL: @fraction
// CHECK-NOT: arith.muli
// CHECK:     arith.mulf
optim.rule @fraction(%p: param, %g: grad) { optim.update %p = int(%g) * 1.5 }

// CHECK-LABEL: @functions
// CHECK: math.absf
// CHECK: math.sqrt
// CHECK: math.exp
// CHECK: math.log
// CHECK: math.tanh
// CHECK: math.floor
// CHECK: math.roundeven
// CHECK: math.powf
// CHECK: math.copysign
optim.rule @functions(%p: param, %g: grad) {
  optim.update %p = copysign(pow(round(floor(tanh(log(exp(sqrt(abs(%g))))))), %p), %g)
}

// CHECK-LABEL: @table
// CHECK: arith.bitcast
// CHECK: arith.constant -127
// CHECK: %[[I:.+]] = arith.addi
// CHECK: optim.lookup %[[I]] in [0.000000e+00, 1.000000e+00, 4.000000e+00, 9.000000e+00] : f32
optim.rule @table(%p: param, %g: grad) { optim.update %p = tabulate(4, @square(exponent(%g))) }

// CHECK-LABEL: @requirement
// CHECK:      %[[H:.+]] = optim.load %hypers : f64
// CHECK-NEXT: %[[GIVEN:.+]] = arith.cmpf ord, %[[H]], %[[H]]
// CHECK-NEXT: cf.assert %[[GIVEN]], "set h"
optim.rule @requirement(%p: param, %g: grad) {
  %h = optim.hyper "h" = none in [0, 1]
  optim.require given(%h), "set h"
  optim.update %p = %g
}

// A real is clamped before it becomes a code, since the conversion could overflow.
// CHECK-LABEL: @code
// CHECK:      optim.load %m : i32
// CHECK:      optim.reduce max %{{.+}} over block
// CHECK:      arith.cmpf ogt
// CHECK:      arith.constant 2.550000e+02
// CHECK:      %[[CLAMPED:.+]] = arith.select
// CHECK-NEXT: %[[CODE:.+]] = arith.fptosi %[[CLAMPED]]
// CHECK-NEXT: optim.store %[[CODE]], %m : i32
optim.rule @code(%p: param, %g: grad) {
  %m = optim.state "m" : element
  optim.update %m = %g, %p = %m
}
