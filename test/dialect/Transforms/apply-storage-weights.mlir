// RUN: fusestep-opt %s -optim-apply-storage | FileCheck %s --implicit-check-not=copy
// RUN: fusestep-opt %s -optim-apply-storage='param=bf16' | FileCheck %s --check-prefix=NARROW
// RUN: fusestep-opt %s -optim-apply-storage='grad=f16 copy=bf16' | FileCheck %s --check-prefix=COPY
// RUN: fusestep-opt %s -optim-apply-storage='param=bf16 copy=f16' | FileCheck %s --check-prefix=TWICE
// RUN: not fusestep-opt %s -optim-apply-storage='grad=f64' 2>&1 | FileCheck %s --check-prefix=WRONG

// CHECK:      optim.plan @r {
// CHECK-NEXT:   %param = optim.buffer "param" param : f32 per element
// CHECK-NEXT:   %[[P:.+]] = optim.load %param
// CHECK-NEXT:   %grad = optim.buffer "grad" grad : f32 per element
// CHECK-NEXT:   %[[G:.+]] = optim.load %grad
// CHECK-NEXT:   %step = optim.buffer "step" step : i64 per tensor
// CHECK-NEXT:   %[[T:.+]] = optim.load %step
// CHECK-NEXT:   %hypers = optim.buffer "hypers" hypers : f64 times 3 per group
// CHECK-NEXT:   %[[A:.+]] = optim.load %hypers :
// CHECK-NEXT:   %[[B:.+]] = optim.load %hypers[1]
// CHECK-NEXT:   %[[C:.+]] = optim.load %hypers[2]
// CHECK-NEXT:   optim.require %[[A]] < %[[B]], "order"
// CHECK-NEXT:   %[[NEW:.+]] = optim.let %[[P]] - %[[C]] * %[[G]] / %[[T]]
// CHECK-NEXT:   optim.store %[[NEW]], %param

// NARROW: param : bf16
// NARROW: grad : bf16

// COPY:      param : f32
// COPY:      grad : f16
// COPY:      optim.store %[[NEW:.+]], %param
// COPY-NEXT: %copy = optim.buffer "copy" copy : bf16 per element
// COPY-NEXT: optim.store %[[NEW]], %copy

// The copy is of the weight as rounded.
// TWICE:      optim.store %{{.+}}, %param
// TWICE-NEXT: %[[ROUNDED:.+]] = optim.load %param
// TWICE:      optim.store %[[ROUNDED]], %copy

// WRONG: error: expected the type f32, bf16 or f16, found 'f64'

optim.rule @r(%p: param, %g: grad, %t: step) {
  %a, %b = optim.hyper "pair" = (0, 1) in [0, 1]
  %c = optim.hyper "c" = 0 in [0, 1]
  optim.require %a < %b, "order"
  optim.update %p = %p - %c * %g / %t
}
