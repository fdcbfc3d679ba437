// DEFINE: %{plan} = fusestep-opt %s -optim-apply-storage -optim-expand -canonicalize -cse
// DEFINE: %{check} = FileCheck %s --implicit-check-not=optim.all_reduce --check-prefix
// RUN: %{plan} -optim-shard=axes=rows -optim-schedule | %{check} ROWS
// RUN: %{plan} -optim-shard=axes=matrices,columns -optim-schedule | %{check} OTHERS
// RUN: %{plan} -optim-shard -optim-schedule | %{check} NONE
// RUN: not %{plan} -optim-shard=axes=depth 2>&1 | FileCheck %s --check-prefix UNKNOWN

// NONE: @each
// UNKNOWN: expected the axis matrices, rows or columns, found 'depth'

// Only what crosses a sharded axis is exchanged, and all in one phase.
// ROWS-LABEL: @each
// ROWS:      optim.accumulate max %{{.+}} into %[[COLUMN:.+]]
// ROWS:      optim.accumulate min %{{.+}} into %[[TENSOR:.+]]
// ROWS:      optim.phase collective
// ROWS-NEXT:   optim.all_reduce %[[COLUMN]] across rows
// ROWS-NEXT:   optim.all_reduce %[[TENSOR]] across rows
// OTHERS-LABEL: @each
// OTHERS:      optim.accumulate sum %{{.+}} into %[[ROW:.+]]
// OTHERS:      optim.accumulate min %{{.+}} into %[[TENSOR:.+]]
// OTHERS:      optim.phase collective
// OTHERS-NEXT:   optim.all_reduce %[[ROW]] across columns
// OTHERS-NEXT:   optim.all_reduce %[[TENSOR]] across {{"?}}matrices|columns
optim.rule @each(%p: param, %g: grad) {
  optim.update %p = %g * sum(%g over row) * max(%p over column) * min(%g over tensor)
}

// Shards of rows repeat the columns' values, so a sum of those must not be exchanged again.
// ROWS-LABEL: @repeated
// ROWS:        optim.all_reduce %{{.+}} across rows
// OTHERS-LABEL: @repeated
// OTHERS:      optim.phase columns
// OTHERS:      optim.all_reduce %{{.+}} across {{"?}}matrices|columns
optim.rule @repeated(%p: param, %g: grad) {
  optim.update %p = %g * sum(max(%g over column) over tensor)
}
