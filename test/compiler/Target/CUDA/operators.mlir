// Every operator has a spelling that NVRTC accepts, for elements and for scalars, under any name.
// REQUIRES: nvrtc
// RUN: fusestep compile %s --target=cuda --emit=ptx | FileCheck %s

// CHECK: .entry rule9_lives_scalar0(
// CHECK: .entry rule9_lives_sweep1(
optim.func @all(%x, %y) {
  %i = optim.let int(%x)
  %truths = optim.let (%x < %y) + (%x <= %y or %x > 1) + (not (%x >= %y) and %x == 2) + finite(%x) + given(%x)
  %whole = optim.let min(%i * 3, -%i) + max(%i - 1, bits(%y)) + (%i < 4) + (not (%i >= 9)) + exponent(%x)
  %real = optim.let abs(%x) * sqrt(%y) / exp(%x) - log(%y) + tanh(%x) + floor(%y) + round(%x) + sign(%y)
  %more = optim.let pow(%x, %y) + pow(%x, -0.5) + copysign(%x, %y) + ldexp(%x, %i) + clamp(%x, -inf, 1)
  %bits = optim.let frombits(bitand(%i, 255) + shr(%i, 3)) + asin(%x)
  optim.yield %truths + %bits + %whole + %real + %more + lookup(%i, 1, 2, 3, 4) + select(%i, %x, %y)
}
optim.rule @"9 lives"(%p: param, %g: grad, %t: step) {
  %h = optim.hyper "h" = 1 in [0, inf)
  optim.update %p = @all(%p, %g) * @all(%h, %t) + select(%h > 2, %p, %g)
}
