// Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic
// Optimization", JMLR 12, 2011, as torch.optim.Adagrad defines it.

optim.rule @adagrad(%p: param, %grad: grad, %t: step) "Divides by the root of the sum of squares so far" {
  %lr = optim.hyper "lr" = 1e-2 in [0, inf)
  %lr_decay = optim.hyper "lr_decay" = 0 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %initial = optim.hyper "initial_accumulator_value" = 0 in [0, inf)
  %eps = optim.hyper "eps" = 1e-10 in [0, inf)
  %maximize = optim.option "maximize" = false

  %sum = optim.state "sum" : element, nonnegative

  %g = optim.let select(%maximize, -%grad, %grad) + %wd * %p
  // A sum that torch made, or that another process shares, holds the initial value already.
  %sum1 = optim.let max(%sum, select(%t == 1, %initial, 0)) + %g * %g
  %rate = optim.let %lr / (1 + (%t - 1) * %lr_decay)
  optim.update %sum = %sum1, %p = %p - %rate * (%g / (sqrt(%sum1) + %eps))
}
