// E4M3 of Micikevicius et al., "FP8 Formats for Deep Learning", arXiv 2209.05433: a sign, four bits
// of exponent and three of fraction. A block's scale is what its greatest number, 448, stands for.
optim.import "common/blocks.mlir"

optim.format @fp8 : ui8 block 64 scales ["fp8_absmax"]
quantize(%value, %noise, %unsigned) {
  %x = optim.let @blocks.screen(%value)
  %scale = optim.let max(0, max(select(%unsigned, %x, abs(%x)) over block))
  %y = optim.let %x / %scale
  %a = optim.let 448 * select(%unsigned, max(pow(2, -9) / 448, %y), max(0, abs(%y)))

  // A normal number is the high bits of an f32, and the subnormals are the multiples of 2^-9.
  %normal = optim.let min(shr(bits(%a) + (shr(%noise, 4) - bits(pow(2, -7))), 20), 126)
  %subnormal = optim.let int(%a * pow(2, 9) + shr(%noise, 4) * pow(2, -20))
  %code = optim.let select(%a < pow(2, -6), %subnormal, %normal)
  optim.yield select(%unsigned, select(%x > 0, %code, 0), select(%y < 0, %code + 128, %code)), %scale
}
dequantize(%code, %scale, %unsigned) {
  // The code for NaN is never stored.
  %normal = optim.let frombits(bitand(%code, 127) * pow(2, 20) + bits(pow(2, -7)))
  %size = optim.let min(%normal, 2 * %normal - pow(2, -6)) * (1 / 448)
  optim.yield select(%unsigned, %size, copysign(%size, frombits(%code * pow(2, 24)))) * %scale
}
