// Mishchenko and Defazio, "Prodigy: An Expeditiously Adaptive Parameter-Free Learner",
// arXiv 2306.06101, as their package defines it. All groups share the sums that d comes from.
optim.import "common/moments.mlir"

optim.rule @prodigy(%p: param, %grad: grad, %t: step) "Adam that estimates the distance to the solution" {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %beta3 = optim.hyper "beta3" = none in [0, 1]
  %eps = optim.hyper "eps" = 1e-8 in (0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %d0 = optim.hyper "d0" = 1e-6 in (0, inf)
  %coefficient = optim.hyper "d_coef" = 1 in (0, inf)
  %growth = optim.hyper "growth_rate" = inf in [1, inf]
  %decoupled = optim.option "decouple" = true
  %corrected = optim.option "use_bias_correction" = false
  %safeguard = optim.option "safeguard_warmup" = false
  %buffered = optim.option "buffered" = true
  optim.require %buffered or %b1 == 0, "a positive betas[0] needs the option 'buffered'"

  %m = optim.state "exp_avg" : element if %buffered
  %v = optim.state "exp_avg_sq" : element, nonnegative
  %s = optim.state "s" : element
  %start = optim.state "p0" : element, precise
  %k = optim.state "k" : group
  %distance = optim.state "d" : group
  %peak = optim.state "d_max" : group
  %r = optim.state "d_numerator" : group
  %norm = optim.state "d_denom" : group
  %estimate = optim.state "d_hat" : group

  %d = optim.let select(%distance > 0, %distance, %d0)
  %b3 = optim.let select(given(%beta3), %beta3, sqrt(%b2))
  %rate = optim.let %d * %lr * select(%corrected, sqrt(@bias(%b2, %k + 1)) / @bias(%b1, %k + 1), 1)
  %g = optim.let select(%decoupled, %grad, %grad + %wd * %p)
  %p0 = optim.let select(%t == 1, %p, %start)

  // A group whose lr is zero stands still, and has no say in d.
  %live = optim.let %lr > 0
  %m1 = optim.let select(%live, @ema(%m, %d * %g, %b1), %m)
  %v1 = optim.let select(%live, @ema(%v, %d * %d * (%g * %g), %b2), %v)
  %s1 = optim.let select(%live, %b3 * %s + %d / %d0 * select(%safeguard, %d, %rate) * %g, %s)
  %r1 = optim.let %b3 * %r + sum(%d / %d0 * %rate * sum(%g * (%p0 - %p) over tensor) over global)
  %norm1 = optim.let sum(select(%live, sum(abs(%s1) over tensor), 0) over global)

  %estimate1 = optim.let %coefficient * %r1 / %norm1
  %peak1 = optim.let max(select(%peak > 0, %peak, %d0), %estimate1)
  %d1 = optim.let min(%peak1, select(%d == %d0, max(%d, %estimate1), %d) * %growth)

  // Nothing moves until some gradient has been other than zero.
  %idle = optim.let %norm1 == 0
  %next = optim.let select(%idle, %d, %d1)
  %u = optim.let select(%buffered, %m1, %next * %g) / (sqrt(%v1) + %next * %eps)
  optim.update %m = %m1, %v = %v1, %s = %s1, %start = %p0,
               %k = select(%idle, %k, %k + 1), %distance = %next, %peak = select(%idle, %peak, %peak1),
               %r = select(%idle, %r, %r1), %norm = select(%idle, %norm, %norm1),
               %estimate = select(%idle, %estimate, %estimate1),
               %p = %p - select(%idle, 0, %rate) * select(%decoupled, %u + %wd * %p, %u)
}
