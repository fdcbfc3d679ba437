// Xie et al., "Adan: Adaptive Nesterov Momentum Algorithm for Faster Optimizing Deep Models",
// arXiv 2208.06677, with the options of timm's Adan.
optim.import "common/caution.mlir"
optim.import "common/moments.mlir"

optim.rule @adan(%p: param, %g: grad, %t: step) "Adam with a moving average of the gradient's change" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2, %b3 = optim.hyper "betas" = (0.98, 0.92, 0.99) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %no_prox = optim.option "no_prox" = false
  %caution = optim.option "caution" = false

  %m = optim.state "exp_avg" : element
  %n = optim.state "exp_avg_sq" : element, nonnegative
  %v = optim.state "exp_avg_diff" : element
  %before = optim.state "neg_pre_grad" : element

  %change = optim.let select(%t == 1, 0, %g + %before)
  %ahead = optim.let %g + %b2 * %change
  %m1 = optim.let @ema(%m, %g, %b1)
  %v1 = optim.let @ema(%v, %change, %b2)
  %n1 = optim.let @ema(%n, %ahead * %ahead, %b3)
  %momentum = optim.let select(%caution, @cautious(%m1, %g), %m1) / @bias(%b1, %t)
                        + %b2 * %v1 / @bias(%b2, %t)
  %u = optim.let @adam_ratio(%momentum, %n1, 1, @bias(%b3, %t), %eps)
  // The proximal step, (p - lr * u) / (1 + lr * wd), is the plain one at a lower rate.
  %rate = optim.let select(%no_prox, %lr, %lr / (1 + %lr * %wd))
  optim.update %m = %m1, %n = %n1, %v = %v1, %before = -%g, %p = %p - %rate * (%u + %wd * %p)
}
