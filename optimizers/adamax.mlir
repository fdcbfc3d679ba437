// Kingma and Ba, "Adam: A Method for Stochastic Optimization", arXiv 1412.6980, as
// torch.optim.Adamax defines it.
optim.import "common/moments.mlir"

optim.rule @adamax(%p: param, %grad: grad, %t: step) "Adam with the infinity norm" {
  %lr = optim.hyper "lr" = 2e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %maximize = optim.option "maximize" = false

  %m = optim.state "exp_avg" : element
  %u = optim.state "exp_inf" : element, nonnegative

  %g = optim.let select(%maximize, -%grad, %grad) + %wd * %p
  %m1 = optim.let @ema(%m, %g, %b1)
  %u1 = optim.let max(abs(%g) + %eps, %b2 * %u)
  optim.update %m = %m1, %u = %u1, %p = %p - %lr / @bias(%b1, %t) * (%m1 / %u1)
}
