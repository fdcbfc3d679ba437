// No use as an optimizer, but its plan has every kind of phase.
optim.rule @sampler(%p: param, %g: grad, %t: step) {
  %lr = optim.hyper "lr" = 0.1 in [0, inf)
  optim.require %lr < 1, "lr must be below 1"
  %m = optim.state "momentum" : element
  %rows = optim.state "rows" : row
  %columns = optim.state "columns" : column
  %seen = optim.state "seen" : group

  %m1 = optim.let 0.5 * %m + %g
  %rows1 = optim.let %rows + mean(%g * %g over row)
  %columns1 = optim.let %columns + mean(%g * %g over column)
  %mixed = optim.let matmul(matmul(%g, transpose(%g)), %g) / size(matrix)
  %rate = optim.let %lr * pow(0.9, %t) / (1 + %seen) / sqrt(mean(%rows1 over matrix))
  optim.update %m = %m1, %rows = %rows1, %columns = %columns1,
               %seen = %seen + sum(mean(abs(%g) over tensor) over group),
               %p = %p - %rate * (%m1 + %mixed) / sqrt(%rows1 + %columns1)
}
