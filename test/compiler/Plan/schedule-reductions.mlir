// Rules are shorter to write than the plans that the pass takes. Every phase is listed.
// RUN: fusestep-opt %s -optim-apply-storage -optim-expand -canonicalize -cse -optim-schedule -o %t
// RUN: FileCheck %s < %t --implicit-check-not=optim.phase --implicit-check-not=optim.accumulate \
// RUN:   --implicit-check-not="optim.store {{.*}}, %%param" \
// RUN:   --implicit-check-not="{{(scratch|total) : .* per (element|block)}}"

// Reductions that do not need each other share a sweep, whatever their extents.
// CHECK-LABEL: @independent
// CHECK:     optim.phase scalar
// CHECK:     optim.phase sweep
// CHECK:       optim.accumulate sum
// CHECK:       optim.accumulate max
// CHECK:       optim.accumulate min
// CHECK:     optim.phase scalar
// CHECK:     optim.phase sweep
// CHECK:       optim.store {{.*}}, %param
optim.rule @independent(%p: param, %g: grad) {
  optim.update %p = %g * sum(%g over row) * max(%p over column) * min(%g over tensor)
}

// A reduction that needs another cannot share its sweep. The difference is computed twice.
// CHECK-LABEL: @chained
// CHECK:      optim.phase scalar
// CHECK:      optim.phase sweep
// CHECK:        optim.accumulate max %{{.+}} into %[[TOP:.+]]
// CHECK:      optim.phase sweep
// CHECK:        optim.load %[[TOP]]
// CHECK:        %[[OFF:.+]] = arith.subf
// CHECK-NEXT:   optim.accumulate sum %[[OFF]] into %[[SUM:.+]]
// CHECK:      optim.phase sweep
// CHECK:        optim.load %[[SUM]]
// CHECK:        arith.subf
// CHECK:        optim.store {{.*}}, %param
optim.rule @chained(%p: param, %g: grad) {
  %off = optim.let %g - max(%g over row)
  optim.update %p = %off / sum(%off over row)
}

// The new moment is known in the first sweep, but the second needs the old one.
// CHECK-LABEL: @old_element
// CHECK:      optim.phase scalar
// CHECK:      optim.phase sweep
// CHECK-NOT:    optim.store
// CHECK:        optim.accumulate sum
// CHECK-NEXT: }
// CHECK-NEXT: optim.phase sweep
// CHECK:        optim.load %m
// CHECK:        optim.store %{{.+}}, %m
// CHECK:        optim.store {{.*}}, %param
optim.rule @old_element(%p: param, %g: grad) {
  %m = optim.state "m" : element
  %m1 = optim.let %m + %g
  optim.update %m = %m1, %p = %m * sum(%m1 over row)
}

// The row's state is overwritten before the sweep that needs its old value, so that is kept.
// CHECK-LABEL: @old_row
// CHECK:      optim.phase scalar
// CHECK:      optim.phase sweep
// CHECK:        optim.accumulate sum
// CHECK:      optim.phase rows
// CHECK:        %[[OLD:.+]] = optim.load %r
// CHECK:        optim.store %{{.+}}, %r
// CHECK:        optim.store %[[OLD]], %[[KEPT:scratch.[0-9]]]
// CHECK:      optim.phase sweep
// CHECK-NOT:    optim.load %r
// CHECK:        optim.load %[[KEPT]]
// CHECK-NOT:    optim.load %r
// CHECK:        optim.store {{.*}}, %param
optim.rule @old_row(%p: param, %g: grad) {
  %r = optim.state "r" : row
  %r1 = optim.let %r + sum(%g over row)
  optim.update %r = %r1, %p = %g * %r / %r1
}

// A reduction that only state needs rides in the sweep that updates the weight. State is not
// touched in the first phase, which runs before the step is sure to happen.
// CHECK-LABEL: @afterward
// CHECK:      optim.phase scalar {
// CHECK-NEXT: }
// CHECK:      optim.phase sweep
// CHECK:        optim.accumulate sum
// CHECK:        optim.store {{.*}}, %param
// CHECK:      optim.phase scalar
// CHECK:        optim.load %t
// CHECK:        optim.store %{{.+}}, %t
optim.rule @afterward(%p: param, %g: grad) {
  %t = optim.state "t" : tensor
  optim.update %t = %t + sum(%p - %g over tensor), %p = %p - %g
}

// Reducing state for each row takes no sweep, and a matrix's value reaches one by way of its rows.
// CHECK-LABEL: @small
// CHECK: optim.phase scalar
// CHECK: optim.phase rows
// CHECK:   optim.accumulate max %{{.+}} into %[[TOP:.+]]
// CHECK: optim.phase rows
// CHECK:   optim.load %[[TOP]]
// CHECK: optim.phase sweep
// CHECK:   optim.store {{.*}}, %param
optim.rule @small(%p: param, %g: grad) {
  %r = optim.state "r" : row
  optim.update %r = %r + 1, %p = %g * max(%r over matrix)
}

// What only the group's state needs is pooled after the tensor is done.
// CHECK-LABEL: @pools_last
// CHECK:      optim.phase scalar
// CHECK:      optim.phase scalar
// CHECK:        optim.load %rate
// CHECK:      optim.phase sweep
// CHECK:        optim.accumulate sum
// CHECK:        optim.store {{.*}}, %param
// CHECK:      optim.phase scalar
// CHECK:        optim.store %{{.+}}, %shares.all
// CHECK:      optim.phase pool
// CHECK-NEXT:   optim.gather sum 0 into 0 over group key 1
// CHECK:      optim.phase group
// CHECK-NOT:    %scalars
// CHECK:        optim.store %{{.+}}, %rate
optim.rule @pools_last(%p: param, %g: grad) {
  %rate = optim.state "rate" : group
  optim.update %rate = %rate + sum(%g over group), %p = %rate * %g
}

// Pools that do not need each other share a phase, and a quantile takes three slots.
// CHECK-LABEL: @pools_first
// CHECK:      %shares.all = optim.buffer "shares.all" shares : f64 times 4 per tensor
// CHECK:      optim.phase scalar
// CHECK:      optim.phase scalar
// CHECK:      optim.phase pool
// CHECK-NEXT:   optim.gather quantile 0 into 0 over group key 1
// CHECK-NEXT:   optim.gather max 3 into 1 over global key 2
// CHECK:      optim.phase scalar
// CHECK:      optim.phase sweep
// CHECK:        optim.store {{.*}}, %param
optim.rule @pools_first(%p: param, %g: grad, %t: step) {
  optim.update %p = quantile(%t, %t, 0.5 over group) + max(%t over global)
}
