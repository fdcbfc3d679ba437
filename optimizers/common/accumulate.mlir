// Adds one gradient, as the "gradient", to another, as the "weight". With stochastic rounding, a
// 16-bit sum then loses nothing on average.

optim.rule @accumulate(%p: param, %g: grad) {
  optim.update %p = %p + %g
}
