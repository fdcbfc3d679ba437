// RUN: fusestep compile %s --target=cuda --emit=cuda | FileCheck %s

// Only the first phase counts the step, and only it runs for a tensor with no elements.
// CHECK:      {{^}}r_scalar0(
// CHECK:        if (job) {
// CHECK-NEXT:     ++*global<i64>(job->counter);
// CHECK-NOT:  counter
// CHECK:      struct r_sweep1_loop : Totals<TensorTotal<Sum,
// CHECK:      {{^}}r_scalar2(
// CHECK:        if (job && !job->idle) {
// CHECK-NOT:  counter
// CHECK:      {{^}}r_group4(
// CHECK:        if (job) {
// CHECK-NOT:  counter
// CHECK:      {{^}}fusestep_pool(
optim.rule @r(%p: param, %g: grad) {
  %all = optim.state "all" : group
  optim.update %all = sum(sum(%g over tensor) over group), %p = %p - %g
}
