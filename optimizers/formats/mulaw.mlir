// Companding by the mu-law of ITU-T G.711: the code of a magnitude y from 0 to 1 grows as the
// logarithm of 1 + mu * y, drawn as one chord for each power of two. A float's bits are just that
// curve, so both directions are a multiply-add and a shift, with no table, root or division.
//
// With %m bits for the place along a chord, rank r names the float that is r * 2^-m octaves above
// 1, less 1. The last rank, %top, names the block's scale.
optim.import "common/blocks.mlir"

optim.func @mulaw.level(%rank, %m) {
  optim.yield frombits(%rank * pow(2, 23 - %m) + bits(1)) - 1
}

// Signed codes count from the middle, %zero, so that neighbouring codes name neighbouring values.
optim.func @mulaw.encode(%x, %scale, %noise, %unsigned, %zero, %m) {
  %mu = optim.let @mulaw.level(select(%unsigned, 2 * %zero, %zero) - 1, %m)
  %y = optim.let %x / %scale
  %a = optim.let select(%unsigned, max(@mulaw.level(1, %m) / %mu, %y), max(0, abs(%y)))
  %offset = optim.let select(%unsigned, 0, %zero) * pow(2, 23 - %m) - bits(1)
  %code = optim.let shr(bits(%a * %mu + 1) + (%offset + shr(%noise, 1 + %m)), 23 - %m)
  optim.yield select(%unsigned, select(%x > 0, %code, 0), select(%y < 0, 2 * %zero - %code, %code))
}

optim.func @mulaw.decode(%code, %unsigned, %zero, %m) {
  %mu = optim.let @mulaw.level(select(%unsigned, 2 * %zero, %zero) - 1, %m)
  %rank = optim.let select(%unsigned, %code, %code - %zero)
  %size = optim.let @mulaw.level(select(%unsigned, %rank, max(%rank, -%rank)), %m) * (1 / %mu)
  optim.yield select(%unsigned, %size, copysign(%size, frombits(%rank)))
}

// 8 chords of 16 codes, as in G.711. Unsigned state holds squares, and has 16 chords.
optim.format @mulaw8 : ui8 block 64 scales ["mulaw8_absmax"]
quantize(%value, %noise, %unsigned) {
  %x = optim.let @blocks.screen(%value)
  %scale = optim.let max(0, max(select(%unsigned, %x, abs(%x)) over block))
  optim.yield @mulaw.encode(%x, %scale, %noise, %unsigned, 128, 4), %scale
}
dequantize(%code, %scale, %unsigned) {
  optim.yield @mulaw.decode(%code, %unsigned, 128, 4) * %scale
}

// 4 chords of 2 codes, or 8 if unsigned.
optim.format @mulaw4 : ui4 block 64 scales ["mulaw4_absmax"]
quantize(%value, %noise, %unsigned) {
  %x = optim.let @blocks.screen(%value)
  %scale = optim.let max(0, max(select(%unsigned, %x, abs(%x)) over block))
  optim.yield @mulaw.encode(%x, %scale, %noise, %unsigned, 8, 1), %scale
}
dequantize(%code, %scale, %unsigned) {
  optim.yield @mulaw.decode(%code, %unsigned, 8, 1) * %scale
}
