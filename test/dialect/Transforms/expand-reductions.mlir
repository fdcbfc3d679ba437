// RUN: fusestep-opt %s -optim-specialize -optim-apply-storage -optim-expand -canonicalize -cse \
// RUN:   | FileCheck %s --implicit-check-not=optim.reduce --implicit-check-not=optim.pool

// The facts are the numbers of matrices, rows and columns.
// CHECK-LABEL: @sizes
// CHECK:      %tensor.facts = optim.buffer "tensor.facts" facts : i64 times 6 per tensor
// CHECK:      %[[COLUMNS:.+]] = optim.load %tensor.facts[2]
// CHECK-NEXT: %[[ROWS:.+]] = optim.load %tensor.facts[1]
// CHECK-NEXT: %[[RATIO:.+]] = arith.divf %[[COLUMNS]], %[[ROWS]]
// CHECK-NEXT: %[[MATRIX:.+]] = arith.mulf %[[COLUMNS]], %[[ROWS]]
// CHECK-NEXT: arith.addf %[[RATIO]], %[[MATRIX]]
// CHECK-NEXT: %[[MATRICES:.+]] = optim.load %tensor.facts :
// CHECK-NEXT: arith.mulf %[[MATRIX]], %[[MATRICES]]
optim.rule @sizes(%p: param, %g: grad) {
  optim.update %p = size(row) / size(column) + size(matrix) - size(tensor)
}

// CHECK-LABEL: @mean
// CHECK:      %[[SUM:.+]] = optim.reduce sum %{{.+}} over column
// CHECK-NEXT: %[[ROWS:.+]] = optim.load %tensor.facts[1]
// CHECK-NEXT: %[[COUNT:.+]] = arith.truncf %[[ROWS]]
// CHECK-NEXT: arith.divf %[[SUM]], %[[COUNT]]
optim.rule @mean(%p: param, %g: grad) { optim.update %p = mean(%g over column) }

// CHECK-LABEL: @matrix
// CHECK:      %[[ROW:.+]] = optim.reduce max %{{.+}} over row
// CHECK-NEXT: optim.reduce max %[[ROW]] per row over matrix
optim.rule @matrix(%p: param, %g: grad) { optim.update %p = max(%g over matrix) }

// Folding leaves a constant, which must still count once for each element.
// CHECK-LABEL: @folded
// CHECK: %[[TWO:.+]] = arith.constant 2.0{{.*}} : f32
// CHECK: optim.reduce sum %[[TWO]] over tensor
optim.rule @folded(%p: param, %g: grad) { optim.update %p = sum(select(1, 2, %g) over tensor) }

// A mean across tensors pools their counts too.
// CHECK-LABEL: @pooled
// CHECK:      %[[OWN:.+]] = optim.reduce sum %{{.+}} over tensor
// CHECK-NEXT: %[[SUM:.+]] = optim.pool sum %[[OWN]] over global key 1
// CHECK:      %[[COUNT:.+]] = optim.pool sum %{{.+}} over global key 2
// CHECK-NEXT: arith.divf %[[SUM]], %[[COUNT]] : f64
optim.rule @pooled(%p: param, %g: grad) { optim.update %p = mean(%g over global) }

// CHECK-LABEL: @quantile
// CHECK-DAG: %[[WEIGHT:.+]] = arith.constant 3.0{{.*}} : f64
// CHECK-DAG: %[[HALF:.+]] = arith.constant 5.0{{.*}} : f64
// CHECK:     %[[T:.+]] = optim.load %step
// CHECK:     optim.pool quantile %[[T]], %[[WEIGHT]], %[[HALF]] over group key 1
optim.rule @quantile(%p: param, %g: grad, %t: step) {
  optim.update %p = quantile(%t, 3, 0.5 over group)
}

// A pool keeps its key when another is folded away, so that variants cannot mix them up.
// CHECK-LABEL: @keys
// CHECK: optim.pool max %{{.+}} over group key 1
optim.rule @keys(%p: param, %g: grad, %t: step) {
  optim.update %p = select(1, max(%t over group), sum(%t over group))
}

// What only other traits need stays, and comes before what it would feed.
// CHECK-LABEL: @for_others
// CHECK: optim.pool max %{{.+}} over group key 1{{$}}
// CHECK: optim.pool sum %{{.+}} over group key 2 epoch 1
optim.rule @for_others(%p: param, %g: grad, %t: step) {
  %axes = optim.trait "axes"
  optim.update %p = sum(select(%axes == 1, max(%t over group), %t) over group)
}

// What an option turns off goes, whatever the traits.
// CHECK-LABEL: @for_none
optim.rule @for_none(%p: param, %g: grad) {
  %on = optim.option "on" = false
  %axes = optim.trait "axes"
  %both = optim.let %axes == 1 and %on
  %s = optim.state "s" : tensor if %both
  optim.update %s = sum(%g over group), %p = select(%axes == 1 or not %on, %g, max(%g over global))
}
