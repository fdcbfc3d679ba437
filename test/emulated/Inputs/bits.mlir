// Windows in lanes of 32 and of 64 bits, each with planes of bytes and of bits, and random bits.
optim.rule @bits(%p: param, %g: grad) {
  %few = optim.let 10
  %many = optim.let 33
  %short = optim.state "short" : element, window %few
  %long = optim.state "long" : element, window %many
  optim.update %short = push(%short, %g > 0), %long = push(%long, bitand(random(1), 1)),
               %p = bitand(random(0), 1023) * 4096 + 64 * flips(%long) + ones(%short)
}
