// Polyak and Juditsky, "Acceleration of Stochastic Approximation by Averaging",
// doi 10.1137/0330046, as torch.optim.ASGD defines it.

optim.rule @asgd(%p: param, %grad: grad, %t: step) "Gradient descent that also averages the weights" {
  %lr = optim.hyper "lr" = 1e-2 in [0, inf)
  %lambda = optim.hyper "lambd" = 1e-4 in [0, inf)
  %alpha = optim.hyper "alpha" = 0.75 in [0, inf)
  %t0 = optim.hyper "t0" = 1e6 in (-inf, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %maximize = optim.option "maximize" = false

  // Each step leaves the next its rate and its share of the average.
  %eta = optim.state "eta" : tensor
  %mu = optim.state "mu" : tensor
  %average = optim.state "ax" : element, precise

  %g = optim.let select(%maximize, -%grad, %grad) + %wd * %p
  %p1 = optim.let %p - select(%t == 1, %lr, %eta) * (%g + %lambda * %p)
  optim.update %eta = %lr / pow(1 + %lambda * %lr * %t, %alpha), %mu = 1 / max(1, %t - %t0),
               %average = select(%t == 1 or %mu == 1, %p1, %average + %mu * (%p1 - %average)),
               %p = %p1
}
