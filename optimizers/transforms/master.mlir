// Master weights: the bits that a 16-bit weight %p has no room for. Whoever overwrites the weight
// between steps wins, and state of zeros leaves the weight as it is.
optim.import "transforms/rounding.mlir"

// A whole copy in f32 counts only while it rounds to the weight.
optim.func @fusestep.adopt.bf16(%p, %master) {
  %carry = optim.let 32767 + bitand(shr(bits(%master), 16), 1)
  %nearest = optim.let frombits(bitand(bits(%master) + %carry, -65536))
  optim.yield select(finite(%master) and %nearest == %p, %master, %p)
}
optim.func @fusestep.adopt.f16(%p, %master) {
  %e = optim.let @fusestep.last_bit.f16(%master)
  optim.yield select(round(%master * ldexp(1, -%e)) * ldexp(1, %e) == %p, %master, %p)
}

// A split master is a number with 8 more bits. Its high part, the weight, is that rounded to
// nearest with ties away from zero. Its low part is the rest of its magnitude, from -128 to 127 in
// two's complement. So with any low part at all, a weight splits back into itself.
optim.func @fusestep.signed(%low) {
  optim.yield bitand(%low + 128, 255) - 128
}

optim.func @fusestep.fine.bf16(%x, %noise) {
  optim.yield bits(%x) + shr(%noise, 16)
}
optim.func @fusestep.high.bf16(%x, %noise) {
  %high = optim.let frombits(bitand(@fusestep.fine.bf16(%x, %noise) + 32768, -65536))
  optim.yield select(finite(%x), %high, %x)
}
optim.func @fusestep.low.bf16(%x, %noise) {
  optim.yield bitand(shr(@fusestep.fine.bf16(%x, %noise), 8), 255)
}
optim.func @fusestep.join.bf16(%p, %low) {
  %joined = optim.let frombits(bits(%p) + 256 * @fusestep.signed(%low))
  optim.yield select(finite(%p) and not %p == 0, %joined, %p)
}

optim.func @fusestep.fine.f16(%x, %noise) {
  %steps = optim.let abs(%x) * ldexp(1, 8 - @fusestep.last_bit.f16(%x))
  optim.yield int(@fusestep.dither(select(finite(%x), %steps, 0), %noise))
}
optim.func @fusestep.high.f16(%x, %noise) {
  %steps = optim.let shr(@fusestep.fine.f16(%x, %noise) + 128, 8)
  optim.yield select(finite(%x), copysign(%steps * ldexp(1, @fusestep.last_bit.f16(%x)), %x), %x)
}
optim.func @fusestep.low.f16(%x, %noise) {
  optim.yield bitand(@fusestep.fine.f16(%x, %noise), 255)
}
optim.func @fusestep.join.f16(%p, %low) {
  %rest = optim.let @fusestep.signed(%low)
  // Just below a power of two, the steps are half as long.
  %e = optim.let @fusestep.last_bit.f16(select(%rest < 0, 0.9999 * %p, %p))
  // Zero has nothing below it.
  optim.yield copysign(max(abs(%p) + %rest * ldexp(1, %e - 8), 0), %p)
}
