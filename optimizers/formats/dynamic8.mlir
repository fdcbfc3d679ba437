// Dettmers et al., "8-bit Optimizers via Block-wise Quantization", arXiv 2110.02861, in the layout
// of bitsandbytes: a byte for each element, and a scale for each block of 256.
//
// The magnitudes that a code can name are 0, 1 and seven decades between them. Decade d, from 1 to
// 7, splits [10^(d-8), 10^(d-7)] into k equal intervals and holds their midpoints; k doubles with
// each decade. Number the magnitudes in order, from 0 if signed and from 1 if unsigned. Then those
// of a decade have the ranks k to 2k - 1, so rank and magnitude are linear within it and no search
// is needed. 0 and 1 share one more line, number 0; decade 8 wraps round to it in a table.
optim.import "common/blocks.mlir"

optim.func @dynamic8.intervals(%d, %unsigned) {
  optim.yield pow(2, %d - 1 + %unsigned)
}

// magnitude = (9 * rank - origin) * step. The factor 9 keeps the difference exact in f32.
optim.func @dynamic8.origin(%d, %unsigned) {
  optim.yield select(%d == 0, 9 * %unsigned, 8 * @dynamic8.intervals(%d, %unsigned) - 4.5)
}
optim.func @dynamic8.step(%d, %unsigned) {
  optim.yield select(%d == 0, 1 / (9 * select(%unsigned, 255, 128)),
                     pow(10, %d - 8) / @dynamic8.intervals(%d, %unsigned))
}

// The inverse: rank = k * (magnitude * slope + 8/9), rounded down. The slope for decade 8 takes
// all that is nearest to 1 just past k, and is too gentle to lift what is nearest to 0.
optim.func @dynamic8.slope(%d, %factor) {
  optim.yield %factor * select(%d == 0, 0.113, pow(10, 8 - %d) / 9)
}

// The edge of decade %d is halfway from its greatest magnitude to the least of the next. This
// factor takes the edge to 1/2.
optim.func @dynamic8.carry(%d, %unsigned) {
  %below = optim.let select(%d == 0, 0, pow(10, %d - 7) - 4.5 * @dynamic8.step(%d, %unsigned))
  %above = optim.let select(%d == 7, 1, pow(10, %d - 7) + 4.5 * @dynamic8.step(%d + 1, %unsigned))
  optim.yield 1 / (%below + %above)
}

optim.format @dynamic8 : ui8 block 256 scales ["absmax"]
quantize(%value, %unsigned) {
  %x = optim.let @blocks.screen(%value)

  // No code names -1, so the scale takes the sign of the extreme, which then encodes exactly.
  %high = optim.let max(0, max(%x over block))
  %low = optim.let min(%x over block)
  %scale = optim.let select(%unsigned or %high >= -%low, %high, %low)
  %y = optim.let %x / %scale

  // Unsigned state is a divisor, so what is positive is lifted into the first decade.
  %a = optim.let select(%unsigned, max(2e-7, %y), max(1e-7, abs(%y)))

  // A float's bits are nearly linear in its logarithm: near enough to guess the decade, or the one
  // below if %a is less than three times its edge. Then %a / (2 * edge) rounds to the 0 or 1 that
  // is missing. Both sums round to whole numbers because f32 has no fractions near %whole.
  %whole = optim.let 1.5 * pow(2, 23)
  %guess = optim.let bits(%a) * (pow(2, -23) / 3.15) + (%whole - 33)
  %decade = optim.let %a * tabulate(8, @dynamic8.carry(bits(%guess), %unsigned)) + %guess

  // A decade reaches a little past its power of ten, up to the edge, so the rank is capped.
  // k is %k0 * 2^d, and d is in the low bits of %decade.
  %k0 = optim.let @dynamic8.intervals(0, %unsigned)
  %line = optim.let %a * tabulate(8, @dynamic8.slope(bits(%decade), %k0)) + %k0 * 8 / 9
  %rank = optim.let ldexp(min(%k0 * 1.999, %line), bits(%decade) - bits(%whole))
  optim.yield select(%unsigned, select(%x > 0, int(%rank) - 1, 0), 127 + int(copysign(%rank, %y))),
              %scale
}
dequantize(%code, %scale, %unsigned) {
  // Minus the rank, in 64ths. That unit gives signed 0 and 128 the same exponent, modulo 8.
  %r = optim.let %code * (-1 / 64) + select(%unsigned, -1, 127) / 64
  %d = optim.let exponent(%r) + (7 - %unsigned)
  %origin = optim.let tabulate(8, @dynamic8.origin(%d, %unsigned))
  %steps = optim.let %r * (-9 * 64) + select(%unsigned, -%origin, copysign(%origin, %r))
  optim.yield %steps * tabulate(8, @dynamic8.step(%d, %unsigned)) * %scale
}
