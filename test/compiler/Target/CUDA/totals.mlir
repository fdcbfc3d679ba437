// RUN: fusestep compile %s --target=cuda --emit=cuda | FileCheck %s

// Totals for rows or columns take tiles. This sweep stores nothing, so that is all it takes.
// CHECK:      struct [[FIRST:r_sweep[0-9]+]]_tiled_loop : Totals<RowTotal<Sum, {{.*}}>>
// CHECK:        Walk::inTiles(shape, N)
// CHECK:        RowTotal<Sum, {{.*}}>::add(at,
// CHECK:      {{^}}[[FIRST]]_tiled(
// CHECK:      {{^}}[[FIRST]]_tiled_strided(
// CHECK:      {{^}}[[FIRST]]_fold(
// CHECK-NOT:  {{^}}[[FIRST]](

// This one reduces before it overwrites what it read, and each half has only what it needs.
// CHECK:      struct [[LAST:r_sweep[0-9]+]]_tiled_loop : Totals<ColumnTotal<Max, {{.*}}>>
// CHECK-NOT:    {{store|tanh}}
// CHECK:        loadBits(
// CHECK-NOT:    {{store|tanh}}
// CHECK:      {{^}}[[LAST]]_fold(
// CHECK:      struct [[LAST]]_loop : Totals<>
// CHECK:        Walk::inChunks(shape)
// CHECK-DAG:    loadRows<F32>(
// CHECK-DAG:    tanhf(
// CHECK-DAG:    storeBits(
// CHECK:      {{^}}[[LAST]](

// CHECK:      struct r_columns{{[0-9]+}}_loop
// CHECK:        Walk::inChunks({1, shape.matrices, shape.columns})
// CHECK-NOT:  fusestep_pool
optim.rule @r(%p: param, %g: grad) {
  %one = optim.let 1
  %w = optim.state "w" : element, window %one
  %top = optim.state "top" : column
  %u = optim.let %g / sum(%g over row) + ones(%w)
  optim.update %w = push(%w, %u > 0), %top = max(%u + %p over column), %p = tanh(%u)
}
