// Stochastic rounding: up or down, each in proportion to how near it is, so that the mean is exact.
// %noise is an integer from 0 to 2^24 - 1. Beyond the greatest finite number nothing is done, so
// that what is finite under rounding to nearest stays so.

// Half the range gives the nearest.
optim.func @fusestep.noise(%stochastic, %stream) {
  optim.yield select(%stochastic, random(%stream), pow(2, 23))
}

// To a whole number.
optim.func @fusestep.dither(%x, %noise) {
  optim.yield floor(%x) + (%noise * pow(2, -24) < %x - floor(%x))
}

// The exponent of the last bit of an f16 near %x. Subnormals share the least.
optim.func @fusestep.last_bit.f16(%x) {
  optim.yield max(exponent(%x), -14) - 10
}

optim.func @fusestep.stochastic.f16(%x, %stream) {
  %e = optim.let @fusestep.last_bit.f16(%x)
  %y = optim.let @fusestep.dither(abs(%x) * ldexp(1, -%e), random(%stream)) * ldexp(1, %e)
  optim.yield select(abs(%x) < 65504, copysign(%y, %x), %x)
}

// bf16 is the high half of an f32, subnormals included, so noise below it carries into it.
optim.func @fusestep.stochastic.bf16(%x, %stream) {
  %y = optim.let frombits(bitand(bits(%x) + shr(random(%stream), 8), -65536))
  optim.yield select(abs(%x) < 255 * pow(2, 120), %y, %x)
}

// Codes run from 0 to %last.
optim.func @fusestep.neighbour(%code, %offset, %last) {
  optim.yield min(max(0, int(%code) + %offset), %last)
}

// For a format whose `quantize` takes no noise. %code is the nearest to %x, and the last three are
// what it and its neighbours decode to; a negative scale makes them fall. Unsigned state is a
// divisor, so it never moves to zero.
optim.func @fusestep.stochastic.code(%code, %x, %stream, %unsigned, %below, %at, %above) {
  %miss = optim.let 0 * %x + (%x - %at)
  %up = optim.let %miss * copysign(1, %above - %below) > 0
  %other = optim.let select(%up, %above, %below)
  %moves = optim.let random(%stream) * pow(2, -24) * abs(%other - %at) < abs(%miss)
  %may = optim.let not %other == %at and not (%unsigned and %other == 0)
  optim.yield select(%moves and %may, select(%up, %code + 1, %code - 1), %code)
}
