optim.func @pace(%g) {
  optim.yield 0.25 * %g
}
