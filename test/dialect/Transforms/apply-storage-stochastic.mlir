// RUN: fusestep-opt %s -optim-apply-storage='formats=half,b=byte,c=wide,e=own stochastic' \
// RUN:   | FileCheck %s --implicit-check-not=@fusestep.stochastic
// RUN: fusestep-opt %s -optim-apply-storage='formats=half,b=byte' | not grep @fusestep

optim.format @wide : f32
optim.format @half : f16
optim.format @byte : ui8 block 32 scales ["top"]
quantize(%x, %u) { optim.yield %x / 7, max(%x over block) }
dequantize(%code, %top, %u) { optim.yield %code * %top }
optim.format @own : ui4
quantize(%x, %noise, %u) { optim.yield %x + %noise }
dequantize(%code, %u) { optim.yield %code }

// Only state for each element that is neither precise nor a window takes a format.
// CHECK: "d" state : f32 per element
// CHECK: "r" state : f32 per row
// CHECK: "t" state : f64 per tensor
// CHECK: "w" window : i5 per element

// Each state has random bits of its own, and -1 is the weight's.
// CHECK:      %[[A:.+]] = optim.let 10
// CHECK-NEXT: %[[B:.+]] = optim.let 20
// CHECK:      %[[STREAM:.+]] = optim.let -2
// CHECK-NEXT: %[[ROUNDED:.+]] = optim.let @fusestep.stochastic.f16(%[[A]], %[[STREAM]])
// CHECK-NEXT: optim.store %[[ROUNDED]], %a

// A code and its neighbours are decoded with the new scale.
// CHECK:      %[[RAW:.+]] = optim.let %[[B]] / 7
// CHECK-NEXT: %[[TOP:.+]] = optim.let max(%[[B]] over block)
// CHECK-NEXT: %[[STREAM:.+]] = optim.let -3
// CHECK-NEXT: %[[LAST:.+]] = optim.let 255
// CHECK-NEXT: %[[STAY:.+]] = optim.let 0
// CHECK-NEXT: %[[CODE:.+]] = optim.let @fusestep.neighbour(%[[RAW]], %[[STAY]], %[[LAST]])
// CHECK-NEXT: %[[UNSIGNED:.+]] = optim.let 1
// CHECK-NEXT: %[[DOWN:.+]] = optim.let -1
// CHECK-NEXT: %[[LESS:.+]] = optim.let @fusestep.neighbour(%[[CODE]], %[[DOWN]], %[[LAST]])
// CHECK:      %[[BELOW:.+]] = optim.let %[[LESS]] * %[[TOP]]
// CHECK:      %[[AT:.+]] = optim.let %[[CODE]] * %[[TOP]]
// CHECK:      %[[ABOVE:.+]] = optim.let %{{.+}} * %[[TOP]]
// CHECK-NEXT: %[[CHOSEN:.+]] = optim.let @fusestep.stochastic.code(%[[CODE]], %[[B]], %[[STREAM]], %[[UNSIGNED]], %[[BELOW]], %[[AT]], %[[ABOVE]])
// CHECK-NEXT: optim.store %[[CHOSEN]], %b
// CHECK-NEXT: optim.store %[[TOP]], %b_top

// A format that takes noise does its own rounding.
// CHECK:      %[[ON:.+]] = optim.let 1
// CHECK-NEXT: %[[STREAM:.+]] = optim.let -4
// CHECK-NEXT: %[[NOISE:.+]] = optim.let @fusestep.noise(%[[ON]], %[[STREAM]])
// CHECK:      %[[OWN:.+]] = optim.let %{{.+}} + %[[NOISE]]
// CHECK-NEXT: optim.store %[[OWN]], %e
optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 5
  %a = optim.state "a" : element
  %b = optim.state "b" : element, nonnegative
  %c = optim.state "c" : element
  %d = optim.state "d" : element, precise
  %e = optim.state "e" : element
  %r = optim.state "r" : row
  %t = optim.state "t" : tensor
  %w = optim.state "w" : element, window %n
  optim.update %a = 10, %b = 20, %c = %g, %d = %g, %e = %g, %r = 0, %t = 0, %w = %w,
               %p = %g
}
