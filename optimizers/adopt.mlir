// Taniguchi et al., "ADOPT: Modified Adam Can Converge with Any β2 with the Optimal Rate",
// arXiv 2411.02853, with the options of their package.
optim.import "common/moments.mlir"

optim.rule @adopt(%p: param, %grad: grad, %t: step) "Adam that normalizes by the past, before momentum" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.9999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-6 in [0, inf)
  // The limit on the normalized gradient is the number of earlier steps to this power.
  %power = optim.hyper "clip_lambda" = 0.25 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %decoupled = optim.option "decouple" = false
  %maximize = optim.option "maximize" = false
  %clipped = optim.option "clipped" = true

  %m = optim.state "exp_avg" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative

  %descent = optim.let select(%maximize, -%grad, %grad)
  %g = optim.let select(%decoupled, %descent, %descent + %wd * %p)
  %ratio = optim.let %g / max(sqrt(%v), %eps)
  %limit = optim.let pow(%t - 1, %power)
  // The first step only measures.
  %first = optim.let %t == 1
  %m1 = optim.let select(%first, 0, @ema(%m, select(%clipped, clamp(%ratio, -%limit, %limit), %ratio), %b1))
  optim.update %m = %m1, %v = @ema(%v, %g * %g, select(%first, 0, %b2)),
               %p = %p - select(%first, 0, %lr) * select(%decoupled, %m1 + %wd * %p, %m1)
}
