// Defazio et al., "The Road Less Scheduled", arXiv 2405.15682, with the options of their package.
// The weight is the paper's y. To evaluate, common/schedule_free.mlir moves it to x.
optim.import "common/moments.mlir"

optim.rule @adamw_schedule_free(%y: param, %g: grad, %t: step) "AdamW with averaging in place of a schedule" {
  %lr = optim.hyper "lr" = 2.5e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %warmup = optim.hyper "warmup_steps" = 0 in [0, inf)
  %r = optim.hyper "r" = 0 in (-inf, inf)
  %power = optim.hyper "weight_lr_power" = 2 in (-inf, inf)
  optim.require %b1 > 0, "betas[0] must be positive, or the average is lost"

  %z = optim.state "z" : element, precise
  %v = optim.state "exp_avg_sq" : element, nonnegative
  %k = optim.state "k" : group
  %total = optim.state "weight_sum" : group
  %peak = optim.state "lr_max" : group
  %scheduled = optim.state "scheduled_lr" : group

  %k1 = optim.let %k + 1
  %rate = optim.let %lr * select(%k < %warmup, %k1 / %warmup, 1)
  // This step's share of the average.
  %weight = optim.let pow(%k1, %r) * pow(max(%rate, %peak), %power)
  %c = optim.let select(%total + %weight > 0, %weight / (%total + %weight), 0)

  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %u = optim.let @adam_ratio(%g, %v1, 1, @bias(%b2, %k1), %eps) + %wd * %y
  %z0 = optim.let select(%t == 1, %y, %z)
  optim.update %z = %z0 - %rate * %u, %v = %v1, %k = %k1, %total = %total + %weight,
               %peak = max(%rate, %peak), %scheduled = %rate,
               %y = %y + (%c * (%z0 - %y) - %rate * (1 - %b1 * (1 - %c)) * %u)
}
