// Every operator reaches machine code both for a tensor and for an element.
// RUN: for arch in avx512 avx2 neon x86-64; do \
// RUN:   fusestep compile %s --emit=object --arch=$arch -o %t || exit 1; \
// RUN: done

optim.func @all(%x) {
  %real = optim.let exp(%x) + log(%x) + tanh(%x) + pow(%x, %x) + pow(%x, -0.5) + sqrt(abs(%x))
  %whole = optim.let floor(%x) + round(%x) + sign(%x) + copysign(2, %x) + clamp(%x, -1, 1)
  %i = optim.let min(-int(%x), max(exponent(%x) * 3, 2)) - (%x > 1)
  %truth = optim.let finite(%x) and not given(%x) or %i <= 2 or %i == 5 or %x >= %real
  optim.yield select(%truth, %real, %whole) / lookup(%i, 1, 2, 3, 5)
}

optim.rule @r(%p: param, %g: grad, %t: step) {
  optim.update %p = select(%t > 2, @all(%g) * @all(%t), int(%p) + int(%t))
}
