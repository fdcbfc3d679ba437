// DEFINE: %{run} = fusestep-opt %s -split-input-file -optim-specialize -optim-apply-storage \
// DEFINE:   -optim-expand -canonicalize -cse
// RUN: %{run} -optim-form-calls | FileCheck %s
// RUN: %{run} -optim-form-calls=strided | FileCheck %s --check-prefix=STRIDED

// The gradient is read where it is, and the last product adds to the weight in place.
// CHECK-LABEL: @in_place
// CHECK:     %[[GRAM:.+]] = optim.matrix product %grad : !optim.buffer by %grad {{.*}} shape(rows, rows) {right_transposed, symmetric}
// CHECK:     optim.matrix product %[[GRAM]] : f32 by %grad {{.*}} plus %param : !optim.buffer scaled %{{.+}} {into}
// CHECK-NOT: optim.store
// STRIDED-LABEL: @in_place
// STRIDED-NOT: !optim.buffer
// STRIDED:     optim.store
optim.rule @in_place(%p: param, %g: grad) {
  optim.update %p = 0.9 * %p - 0.1 * matmul(matmul(%g, transpose(%g)), %g)
}

// -----

// Rounding folds into the stage and into the product. A polynomial in a symmetric matrix is symmetric.
// CHECK-LABEL: @narrow
// CHECK:     %[[X:.+]] = optim.stage narrow
// CHECK:     %[[A:.+]] = optim.matrix product %[[X]] : f32 by %[[X]] {{.*}}{narrow, right_transposed, symmetric}
// CHECK:     %[[B:.+]] = optim.matrix product %[[A]] : f32 by %[[A]] : f32 times %{{.+}} plus %[[A]] {{.*}}{narrow, symmetric}
// CHECK:     optim.matrix product %[[B]] : f32 by %[[X]] : f32 times %{{[a-z0-9_]+}}{{$}}
// CHECK-NOT: optim.narrow
optim.rule @narrow(%p: param, %g: grad) {
  %x = optim.let bf16(%g)
  %a = optim.let bf16(matmul(%x, transpose(%x)))
  optim.update %p = matmul(bf16(2 * %a + 3 * matmul(%a, %a)), %x)
}

// -----

// Two symmetric matrices need not commute.
// CHECK-LABEL: @unrelated
// CHECK-COUNT-2: symmetric
// CHECK-NOT:     symmetric
optim.rule @unrelated(%p: param, %g: grad) {
  optim.update %p = matmul(matmul(matmul(%g, transpose(%g)), matmul(%p, transpose(%p))), %g)
}

// -----

// An addend that is not in memory is left to the next sweep, and a result with two uses stays as it is.
// CHECK-LABEL: @must_not_fold
// CHECK-NOT: plus
// CHECK:     optim.store
optim.rule @must_not_fold(%p: param, %g: grad) {
  %gram = optim.let matmul(%g, transpose(%g))
  %twice = optim.let matmul(%gram, %g)
  %s = optim.state "s" : element
  optim.update %s = %twice + %g, %p = matmul(%gram, %twice) + abs(%g)
}

// -----

// CHECK-LABEL: @guarded
// CHECK:     optim.matrix leading %grad : !optim.buffer plus %basis : !optim.buffer if %{{.+}} shape(rows, 2) {into}
// CHECK-NOT: {{ if |arith.select}}
optim.rule @guarded(%p: param, %g: grad, %t: step) {
  %all = optim.let 0
  %two = optim.let 2
  %b = optim.state "basis" : element, precise, shape(%all, %two)
  %b1 = optim.let select(%t == 1, leading(%g, %b), %b)
  optim.update %b = %b1, %p = matmul(%b1, matmul(transpose(%b1), %g))
}

// -----

// The old basis is still needed, so the new one must go elsewhere.
// CHECK-LABEL: @old_basis
// CHECK-NOT: into
// CHECK:     optim.store %{{.+}}, %basis
optim.rule @old_basis(%p: param, %g: grad) {
  %all = optim.let 0
  %two = optim.let 2
  %b = optim.state "basis" : element, precise, shape(%all, %two)
  %b1 = optim.let leading(%g, %b)
  optim.update %b = %b1, %p = matmul(%b1, matmul(transpose(%b), %g))
}
