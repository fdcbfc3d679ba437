// RUN: fusestep-opt %s | fusestep-opt | FileCheck %s
// RUN: fusestep-opt %s -mlir-print-op-generic | fusestep-opt | FileCheck %s
// RUN: fusestep-opt %s -emit-bytecode | fusestep-opt | FileCheck %s

// CHECK: optim.import "common/moments.mlir"
optim.import "common/moments.mlir"

// CHECK:      optim.func @scale(%arg0, %arg1) {
// CHECK-NEXT:   %0 = optim.let %arg0 * %arg1
// CHECK-NEXT:   optim.yield %0
optim.func @scale(%x, %by) {
  %y = optim.let %x * %by
  optim.yield %y
}

// CHECK: optim.func @"no arguments"() {
optim.func @"no arguments"() { optim.yield 1 }

// CHECK: optim.rule @bare(%arg0: param, %arg1: grad) {
optim.rule @bare(%p: param, %g: grad) { optim.update %p = %g }

// CHECK:      optim.rule @full(%arg0: param, %arg1: grad, %arg2: step) "A \22title\22" {
// CHECK-NEXT:   %lr = optim.hyper "lr" = 0.5 in [0, inf)
// CHECK-NEXT:   %pair, %[[SECOND:.+]] = optim.hyper "pair" = (-1, none) in (-inf, 2]
// CHECK-NEXT:   %on = optim.option "on" = true
// CHECK-NEXT:   optim.require %on, "needs on"
// CHECK-NEXT:   %a = optim.state "a" : element, precise(%on){{$}}
// CHECK-NEXT:   %b = optim.state "b" : row, nonnegative, precise if %on
// CHECK-NEXT:   optim.update %b = %[[SECOND]], %arg0 = %arg0 - %lr * %a, %a = %arg1 / %arg2
optim.rule @full(%p: param, %g: grad, %t: step) "A \"title\"" {
  %rate = optim.hyper "lr" = 0.5 in [0, inf)
  %x, %y = optim.hyper "pair" = (-1, none) in (-inf, 2]
  %on = optim.option "on" = true
  optim.require %on, "needs on"
  %a = optim.state "a" : element, precise(%on)
  %b = optim.state "b" : row, precise, nonnegative if %on
  optim.update %b = %y, %p = %p - %rate * %a, %a = %g / %t
}

// CHECK: optim.format @plain : bf16{{ *$}}
optim.format @plain : bf16

// CHECK:      optim.format @coded : ui8 block 32 scales ["low", "high"] quantize(%arg0, %arg1) {
// CHECK-NEXT:   optim.yield %arg0, min(%arg0 over block), max(%arg0 over block)
// CHECK-NEXT: } dequantize(%arg0, %arg1, %arg2, %arg3) {
// CHECK-NEXT:   optim.yield %arg1 + %arg0 * %arg2
optim.format @coded : ui8 block 32 scales ["low", "high"]
quantize(%x, %unsigned) { optim.yield %x, min(%x over block), max(%x over block) }
dequantize(%code, %low, %high, %unsigned) { optim.yield %low + %code * %high }

// CHECK-LABEL: optim.rule @extents
// CHECK-NEXT:    %n = optim.option "n" = -8{{$}}
// CHECK-NEXT:    %axes = optim.trait "axes"
// CHECK-NEXT:    %w = optim.state "w" : element, window %n if %axes
// CHECK-NEXT:    %s = optim.state "s" : group
// CHECK-NEXT:    %0 = optim.let 0 per column
// CHECK-NEXT:    %1 = optim.let mean(%arg1 over matrix) * size(row) - sum(%0 over global)
// CHECK-NEXT:    %2 = optim.let quantile(max(%1 over tensor), size(tensor), 0.5 over group)
// CHECK-NEXT:    %3 = optim.let frombits(bitand(shr(random(1), 8), 255))
// CHECK-NEXT:    optim.update %w = push(%w, %3 > 0), %s = %2, %arg0 = flips(%w) + asin(ones(%w))
optim.rule @extents(%p: param, %g: grad) {
  %n = optim.option "n" = -8
  %rank = optim.trait "axes"
  %w = optim.state "w" : element, window %n if %rank
  %s = optim.state "s" : group
  %zero = optim.let 0 per column
  %x = optim.let mean(%g over matrix) * size(row) - sum(%zero over global)
  %q = optim.let quantile(max(%x over tensor), size(tensor), 0.5 over group)
  %r = optim.let frombits(bitand(shr(random(1), 8), 255))
  optim.update %w = push(%w, %r > 0), %s = %q, %p = flips(%w) + asin(ones(%w))
}
