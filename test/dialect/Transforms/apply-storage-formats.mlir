// RUN: fusestep-opt %s -optim-apply-storage=formats=v=scaled,half \
// RUN:   | FileCheck %s --implicit-check-not=optim.format --implicit-check-not=optim.rule

optim.format @half : f16
optim.format @scaled : ui8 block 32 scales ["top"]
quantize(%x, %unsigned) {
  %top = optim.let max(%x over block)
  optim.yield %x / %top + %unsigned, %top
}
dequantize(%code, %top, %unsigned) { optim.yield (%code - %unsigned) * %top }

// The weight sees the new state before it is rounded.
// CHECK-LABEL: optim.plan @coded block 32 {
// CHECK:      %[[G:.+]] = optim.load %grad
// CHECK-NEXT: %v = optim.buffer "v" state : ui8 per element
// CHECK-NEXT: %v_top = optim.buffer "v_top" state : f32 per block
// CHECK-NEXT: %[[CODE:.+]] = optim.load %v :
// CHECK-NEXT: %[[TOP:.+]] = optim.load %v_top
// CHECK-NEXT: %[[U:.+]] = optim.let 1
// CHECK-NEXT: %[[OLD:.+]] = optim.let (%[[CODE]] - %[[U]]) * %[[TOP]]
// CHECK-NEXT: %[[SUM:.+]] = optim.let %[[OLD]] + %[[G]]
// CHECK-NEXT: %[[V:.+]] = optim.let %[[SUM]]
// CHECK-NEXT: %[[P:.+]] = optim.let -%[[SUM]]
// CHECK-NEXT: %[[U:.+]] = optim.let 1
// CHECK-NEXT: %[[MAX:.+]] = optim.let max(%[[V]] over block)
// CHECK-NEXT: %[[CODE:.+]] = optim.let %[[V]] / %[[MAX]] + %[[U]]
// CHECK-NEXT: %[[TOP:.+]] = optim.let %[[MAX]]
// CHECK-NEXT: optim.store %[[CODE]], %v :
// CHECK-NEXT: optim.store %[[TOP]], %v_top
// CHECK-NEXT: optim.store %[[P]], %param
optim.rule @coded(%p: param, %g: grad) {
  %v = optim.state "v" : element, nonnegative
  %sum = optim.let %v + %g
  optim.update %v = %sum, %p = -%sum
}

// CHECK-LABEL: optim.plan @signed
// CHECK:      %[[U:.+]] = optim.let 0
// CHECK-NEXT: optim.let (%{{.+}} - %[[U]])
optim.rule @signed(%p: param, %g: grad) {
  %v = optim.state "v" : element
  optim.update %v = %g, %p = %v
}

// Precise state and coarse state stay f32, even when named.
// CHECK-LABEL: optim.plan @exempt {
// CHECK: "m" state : f16 per element
// CHECK: "v" state : f32 per element
// CHECK: "r" state : f32 per row
optim.rule @exempt(%p: param, %g: grad) {
  %m = optim.state "m" : element
  %v = optim.state "v" : element, precise
  %r = optim.state "r" : row
  optim.update %m = %g, %v = %g, %r = 0, %p = %g
}
