// The Newton-Schulz iteration of Jordan et al., "Muon: An optimizer for hidden layers in neural
// networks", 2024. It takes each singular value s of a matrix to a*s + b*s^3 + c*s^5.

optim.func @newton_schulz.keep(%x, %narrow) {
  optim.yield select(%narrow, bf16(%x), %x)
}

// A step is a*X + Z X, where Z is this polynomial in the Gram matrix X X^T.
optim.func @newton_schulz.polynomial(%gram, %b, %c) {
  optim.yield %b * %gram + %c * matmul(%gram, %gram)
}

optim.func @newton_schulz.one(%x, %a, %b, %c, %narrow) {
  %gram = optim.let @newton_schulz.keep(matmul(%x, transpose(%x)), %narrow)
  %z = optim.let @newton_schulz.keep(@newton_schulz.polynomial(%gram, %b, %c), %narrow)
  optim.yield @newton_schulz.keep(%a * %x + matmul(%z, %x), %narrow)
}

// Two steps that touch the long side only twice: the second's Gram matrix comes from the first's.
// That is as accurate as two plain steps only in f32, and while the singular values are small.
optim.func @newton_schulz.two(%x, %a, %b, %c) {
  %gram = optim.let matmul(%x, transpose(%x))
  %z = optim.let @newton_schulz.polynomial(%gram, %b, %c)
  %half = optim.let %a * %gram + matmul(%z, %gram)
  %z2 = optim.let @newton_schulz.polynomial(%a * %half + matmul(%z, %half), %b, %c)
  optim.yield %a * %a * %x + matmul(%a * (%z + %z2) + matmul(%z2, %z), %x)
}

// %x has a norm of at most 1. Working on it as a wide matrix keeps the Gram matrix small.
optim.func @orthogonalize(%x, %aspect, %steps, %a, %b, %c, %narrow) {
  %wide = optim.let @newton_schulz.keep(select(%aspect > 0, transpose(%x), %x), %narrow)
  %pairs = optim.let not %narrow and not %aspect == 0 and %steps >= 2
  %near = optim.let repeat(%pairs, @newton_schulz.two(%wide, %a, %b, %c))
  %y = optim.let repeat(%steps - 2 * %pairs, @newton_schulz.one(%near, %a, %b, %c, %narrow))
  optim.yield select(%aspect > 0, transpose(%y), %y)
}

optim.func @frobenius(%x) {
  optim.yield sqrt(sum(%x * %x over matrix))
}
