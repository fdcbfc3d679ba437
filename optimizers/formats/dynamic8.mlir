// Dettmers et al., "8-bit Optimizers via Block-wise Quantization", arXiv 2110.02861, in the layout
// of bitsandbytes: a byte for each element, and a scale for each block of 256.
//
// The magnitudes that a code can name are 0, 1 and seven decades between them. Decade d, from 1 to
// 7, splits [10^(d-8), 10^(d-7)] into k equal intervals and holds their midpoints; k doubles with
// each decade. Number the magnitudes in order, from 0 if signed and from 1 if unsigned. Then those
// of a decade have the ranks k to 2k - 1, so rank and magnitude are linear within it and no search
// is needed. 0 and 1 share one more line, number 0; decade 8 wraps round to it in a table.

optim.func @dynamic8.intervals(%d, %unsigned) {
  optim.yield pow(2, %d - 1 + %unsigned)
}

// magnitude = (9 * (rank + 1/2) - origin) * step. The factor 9 keeps the difference exact in f32.
optim.func @dynamic8.origin(%d, %unsigned) {
  optim.yield select(%d == 0, 9 * (%unsigned + 0.5), 8 * @dynamic8.intervals(%d, %unsigned))
}
optim.func @dynamic8.step(%d, %unsigned) {
  optim.yield select(%d == 0, 1 / (9 * select(%unsigned, 255, 128)),
                     pow(10, %d - 8) / @dynamic8.intervals(%d, %unsigned))
}

// The inverse: rank = int(min(magnitude * slope + offset, last)). Line 0 is made twice as steep,
// so that all which is nearest to 1 reaches the last rank.
optim.func @dynamic8.slope(%d, %unsigned) {
  optim.yield select(%d == 0, 2, 1) / (9 * @dynamic8.step(%d, %unsigned))
}
optim.func @dynamic8.offset(%d, %unsigned) {
  optim.yield @dynamic8.origin(%d, %unsigned) / 9
}
optim.func @dynamic8.last(%d, %unsigned) {
  optim.yield select(%d == 0, select(%unsigned, 256, 128),
                     2 * @dynamic8.intervals(%d, %unsigned) - 1)
}

// Halfway from the greatest magnitude of decade %d to the least of the next.
optim.func @dynamic8.edge(%d, %unsigned) {
  %below = optim.let select(%d == 0, 0, pow(10, %d - 7) - 4.5 * @dynamic8.step(%d, %unsigned))
  %above = optim.let select(%d == 7, 1, pow(10, %d - 7) + 4.5 * @dynamic8.step(%d + 1, %unsigned))
  optim.yield (%below + %above) / 2
}

optim.format @dynamic8 : ui8 block 256 scales ["absmax"]
quantize(%value, %unsigned) {
  // A value that is not finite would spoil its neighbours through the scale.
  %x = optim.let select(finite(%value), %value, 0)

  // No code names -1, so the scale takes the sign of the extreme, which then encodes exactly.
  %high = optim.let max(0, max(%x over block))
  %low = optim.let min(%x over block)
  %scale = optim.let select(%unsigned or %high >= -%low, %high, %low)
  %y = optim.let %x / select(%scale == 0, 1, %scale)
  %a = optim.let max(select(%unsigned, %y, abs(%y)), 1e-7)

  // The binary exponent gives the decade or the one below, and a comparison tells which.
  %guess = optim.let int(0.301 * exponent(%a) + 7.45)
  %d = optim.let %guess + (%a >= tabulate(8, @dynamic8.edge(%guess, %unsigned)))
  %rank = optim.let min(%a * tabulate(8, @dynamic8.slope(%d, %unsigned))
                           + tabulate(8, @dynamic8.offset(%d, %unsigned)),
                        tabulate(8, @dynamic8.last(%d, %unsigned)))

  // Unsigned state is a divisor, so what is positive stays positive.
  optim.yield select(%unsigned, max(int(%rank) - 1, %x > 0), 127 + int(copysign(%rank, %y))), %scale
}
dequantize(%code, %scale, %unsigned) {
  %signed = optim.let %code - 127
  %middle = optim.let select(%unsigned, %code + 1.5, abs(%signed) + 0.5)
  %d = optim.let exponent(%middle) + (1 - %unsigned)
  %a = optim.let (9 * %middle - tabulate(8, @dynamic8.origin(%d, %unsigned)))
                 * tabulate(8, @dynamic8.step(%d, %unsigned))
  optim.yield select(%unsigned, %a, copysign(%a, %signed)) * %scale
}
