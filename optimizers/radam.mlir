// Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", arXiv 1908.03265, as
// torch.optim.RAdam defines it.
optim.import "common/moments.mlir"

optim.rule @radam(%p: param, %grad: grad, %t: step) "Adam, rectified while its variance is uncertain" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %decoupled = optim.option "decoupled_weight_decay" = false
  %maximize = optim.option "maximize" = false

  %m = optim.state "exp_avg" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative

  %descent = optim.let select(%maximize, -%grad, %grad)
  %g = optim.let select(%decoupled, %descent, %descent + %wd * %p)
  %m1 = optim.let @ema(%m, %g, %b1)
  %v1 = optim.let @ema(%v, %g * %g, %b2)

  // The length of the simple average that the second moment is like: in the end, and now.
  %limit = optim.let 2 / (1 - %b2) - 1
  %rho = optim.let %limit - 2 * %t * pow(%b2, %t) / @bias(%b2, %t)
  %r = optim.let sqrt((%rho - 4) * (%rho - 2) * %limit / ((%limit - 4) * (%limit - 2) * %rho))
  %u = optim.let select(%rho > 5, %r * sqrt(@bias(%b2, %t)) * (%m1 / (sqrt(%v1) + %eps)), %m1)
                 / @bias(%b1, %t)
  optim.update %m = %m1, %v = %v1, %p = %p - %lr * select(%decoupled, %u + %wd * %p, %u)
}
