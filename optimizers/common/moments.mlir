// Moving averages, as most adaptive rules use them.

// One step of the exponential moving average %x of %y.
optim.func @ema(%x, %y, %beta) {
  optim.yield %beta * %x + (1 - %beta) * %y
}

// The weight that an average which began at zero has gathered after %t steps.
// Dividing by it removes the bias.
optim.func @bias(%beta, %t) {
  optim.yield 1 - pow(%beta, %t)
}

// Adam's ratio of moments, whose biases are %c1 and %c2. The root comes before
// the division, which could overflow.
optim.func @adam_ratio(%m, %v, %c1, %c2, %eps) {
  optim.yield (%m / %c1) / (sqrt(%v) / sqrt(%c2) + %eps)
}
