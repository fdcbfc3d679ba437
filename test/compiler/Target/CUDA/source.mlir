// RUN: fusestep compile %s --target=cuda --emit=cuda --dtype=bf16 --state-format=q | FileCheck %s

// A block of 512 is still one warp's.
// CHECK: constexpr int N = 16;
// CHECK: constexpr int BLOCK = 512;

// A thread for each tensor counts the step and does the scalar work, in f64.
// CHECK:      {{^}}r_scalar0(const Launch *launch)
// CHECK:        ++*global<i64>(job->counter);
// CHECK:        const double {{.*}} = loadHyper(buffer<Hyper>(job, /*hypers*/ 3), 0);
// CHECK:        = pow(

// CHECK:      static __device__ const unsigned r_sweep1_[[TABLE:v[0-9]+]][] = {0x3f800000, 0x7f800000};
// CHECK:      struct r_sweep1_loop
// CHECK-NOT:    {{pow|double}}
// CHECK:        load<BF16>(/*param*/ 0,
// CHECK:        load<UI8>(/*m*/ 4,
// CHECK:        at.loadScale(/*m_top*/ 5)
// CHECK:        = __shfl_sync(WARP, [[TABLE]]_lane,
// CHECK:        reduce<Max>(
// CHECK:        store<UI8>(/*m*/ 4,
// CHECK:        at.storeScale(/*m_top*/ 5,
// CHECK:        store<BF16>(/*param*/ 0,
// CHECK:      {{^}}r_sweep1(const Launch *launch)
// CHECK:      {{^}}r_sweep1_strided(const Launch *launch)
optim.format @q : ui8 block 512 scales ["top"]
quantize(%x, %unsigned) {
  %top = optim.let max(%x over block)
  optim.yield %x / %top, %top
}
dequantize(%code, %top, %unsigned) { optim.yield %code * %top }

optim.rule @r(%p: param, %g: grad, %t: step) {
  %b = optim.hyper "b" = 0.5 in [0, 1)
  %m = optim.state "m" : element
  optim.update %m = %m + lookup(%g, 1, inf), %p = %p * pow(%b, %t)
}
