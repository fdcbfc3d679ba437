// You et al., "Large Batch Optimization for Deep Learning: Training BERT in 76 minutes",
// arXiv 1904.00962, with the options of timm's Lamb.
optim.import "common/caution.mlir"
optim.import "common/decay.mlir"
optim.import "common/moments.mlir"
optim.import "common/norms.mlir"

optim.rule @lamb(%p: param, %g: grad, %t: step) "Adam, with each tensor's step in proportion to its norm" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-6 in [0, inf)
  %wd = optim.hyper "weight_decay" = 1e-2 in [0, inf)
  %max_lr = optim.hyper "max_lr" = none in (0, inf)
  %corrected = optim.option "bias_correction" = true
  %averaging = optim.option "grad_averaging" = true
  %trust_clip = optim.option "trust_clip" = false
  %always = optim.option "always_adapt" = false
  %caution = optim.option "caution" = false
  %decoupled = optim.option "decoupled_decay" = false

  %m = optim.state "exp_avg" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative

  %m1 = optim.let select(%averaging, @ema(%m, %g, %b1), %b1 * %m + %g)
  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %c1 = optim.let select(%corrected, @bias(%b1, %t), 1)
  %c2 = optim.let select(%corrected, @bias(%b2, %t), 1)
  %adam = optim.let @adam_ratio(%m1, %v1, %c1, %c2, %eps)
  %step = optim.let select(%caution, @cautious(%adam, %g), %adam)

  %w = optim.let select(%decoupled, %p - @decay(%wd, %lr, %max_lr) * %p, %p)
  %u = optim.let select(%decoupled, %step, %step + %wd * %p)
  %adapts = optim.let (%always or %wd > 0) and @norm(%w) > 0 and @norm(%u) > 0
  %trust = optim.let select(%adapts, @norm(%w) / @norm(%u), 1)
  optim.update %m = %m1, %v = %v1, %p = %w - %lr * select(%trust_clip, min(%trust, 1), %trust) * %u
}
