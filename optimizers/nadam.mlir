// Dozat, "Incorporating Nesterov Momentum into Adam", OpenReview OM0jvwB8jIp57ZJjtNEZ, as
// torch.optim.NAdam defines it.
optim.import "common/moments.mlir"

optim.func @nadam.momentum(%beta, %psi, %t) {
  optim.yield %beta * (1 - 0.5 * pow(0.96, %t * %psi))
}

optim.rule @nadam(%p: param, %grad: grad, %t: step) "Adam with Nesterov momentum" {
  %lr = optim.hyper "lr" = 2e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %psi = optim.hyper "momentum_decay" = 4e-3 in [0, inf)
  %decoupled = optim.option "decoupled_weight_decay" = false
  %maximize = optim.option "maximize" = false

  %product = optim.state "mu_product" : tensor
  %m = optim.state "exp_avg" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative

  %descent = optim.let select(%maximize, -%grad, %grad)
  %g = optim.let select(%decoupled, %descent, %descent + %wd * %p)
  %mu = optim.let @nadam.momentum(%b1, %psi, %t)
  %next = optim.let @nadam.momentum(%b1, %psi, %t + 1)
  %product1 = optim.let select(%t == 1, 1, %product) * %mu
  %m1 = optim.let @ema(%m, %g, %b1)
  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %ahead = optim.let %next / (1 - %product1 * %next) * %m1 + (1 - %mu) / (1 - %product1) * %g
  %u = optim.let @adam_ratio(%ahead, %v1, 1, @bias(%b2, %t), %eps)
  optim.update %product = %product1, %m = %m1, %v = %v1,
               %p = %p - %lr * select(%decoupled, %u + %wd * %p, %u)
}
