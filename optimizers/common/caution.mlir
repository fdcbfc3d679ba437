// Liang et al., "Cautious Optimizers: Improving Training with One Line of Code", arXiv 2411.16085.

// The parts of the update %u that agree in sign with the gradient, scaled up to make good the rest.
optim.func @cautious(%u, %g) {
  %agrees = optim.let %u * %g > 0
  optim.yield %u * %agrees / max(mean(%agrees over tensor), 1e-3)
}
