// Liang et al., "Cautious Optimizers: Improving Training with One Line of Code", arXiv 2411.16085,
// with the options of timm's AdamW. "clipped" is StableAdamW, from arXiv 2304.13013.
optim.import "common/caution.mlir"
optim.import "common/decay.mlir"
optim.import "common/moments.mlir"
optim.import "common/norms.mlir"

optim.rule @cautious_adamw(%p: param, %grad: grad, %t: step) "AdamW that never moves against the gradient" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 1e-2 in [0, inf)
  %max_lr = optim.hyper "max_lr" = none in (0, inf)
  %limit = optim.hyper "clipping_threshold" = none in (0, inf)
  %amsgrad = optim.option "amsgrad" = false
  %caution = optim.option "caution" = true
  %maximize = optim.option "maximize" = false
  %clipped = optim.option "clipped" = false
  optim.require %clipped == given(%limit), "clipping_threshold goes with the option 'clipped'"

  %m = optim.state "exp_avg" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative
  %peak = optim.state "max_exp_avg_sq" : element, nonnegative if %amsgrad

  %g = optim.let select(%maximize, -%grad, %grad)
  %m1 = optim.let @ema(%m, %g, %b1)
  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %peak1 = optim.let select(%amsgrad, max(%v1, %peak), %v1)
  %c2 = optim.let @bias(%b2, %t)
  %u = optim.let @adam_ratio(select(%caution, @cautious(%m1, %g), %m1), %peak1, @bias(%b1, %t), %c2, %eps)
  %excess = optim.let select(%clipped, @rms_excess(@adam_ratio(%g, %peak1, 1, %c2, %eps), %limit), 1)
  optim.update %m = %m1, %v = %v1, %peak = %peak1,
               %p = %p - (%lr / %excess * %u + @decay(%wd, %lr, %max_lr) * %p)
}
