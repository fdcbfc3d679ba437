// RUN: fusestep-opt %s | fusestep-opt | FileCheck %s
// RUN: fusestep-opt %s -mlir-print-op-generic | fusestep-opt | FileCheck %s

optim.func @f(%x, %y) { optim.yield %x * %y }

// CHECK-LABEL: optim.rule @spec
// CHECK: optim.trait "exceeds rank"
// CHECK: optim.state "basis" : element, precise, shape(%{{.+}}, %rank)
// CHECK: leading(%arg1, %basis)
// CHECK-SAME: repeat(%rank, @f(bf16(matmul(transpose(%arg0), %arg1)), 2))
optim.rule @spec(%p: param, %g: grad) {
  %rank = optim.option "rank" = 4
  %large = optim.trait "exceeds rank"
  %all = optim.let 0
  %b = optim.state "basis" : element, precise, shape(%all, %rank)
  optim.update %b = leading(%g, %b), %p = repeat(%rank, @f(bf16(matmul(transpose(%p), %g)), 2))
}

// CHECK-LABEL: optim.plan @unscheduled
// CHECK: optim.narrow
// CHECK: optim.stage narrow %{{.+}} shape(4, columns)
// CHECK: optim.matrix product %{{.+}} : f32 by %grad : !optim.buffer times %{{.+}} shape(4, rows) {right_transposed}
optim.plan @unscheduled {
  %grad = optim.buffer "grad" grad : bf16 per element
  %one = arith.constant 1.0 : f32
  %x = optim.narrow %one
  %s = optim.stage narrow %x shape(4, columns)
  %y = optim.matrix product %s : f32 by %grad : !optim.buffer times %one shape(4, rows) {right_transposed}
}

// CHECK-LABEL: optim.plan @scheduled
// CHECK: optim.buffer "basis" state : f32 per element shape(rows, 4)
// CHECK: optim.phase sweep shape(rows, 4)
// CHECK: optim.call leading %grad plus %basis into %basis with %scalars {guard = 0 : i64}
optim.plan @scheduled {
  %grad = optim.buffer "grad" grad : f32 per element
  %basis = optim.buffer "basis" state : f32 per element shape(rows, 4)
  %scalars = optim.buffer "scalars" scalars : f32 per tensor
  optim.phase sweep shape(rows, 4) {}
  optim.phase call {
    optim.call leading %grad plus %basis into %basis with %scalars {guard = 0 : i64}
  }
}
