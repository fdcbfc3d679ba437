// Automagic, version 4, from Ostris' ai-toolkit: Adafactor's update, with one rate for each group
// that is steered toward a set share of sign flips. Sensitive elements take smaller steps.
optim.import "common/automagic.mlir"

optim.rule @automagic4(%p: param, %grad: grad, %t: step) "Automagic with balanced steps and a graded vote" {
  %lr = optim.hyper "lr" = 1e-6 in [0, inf)
  %min_lr = optim.hyper "min_lr" = 1e-8 in [0, inf)
  %max_lr = optim.hyper "max_lr" = 1e3 in [0, inf]
  %beta = optim.hyper "beta2" = 0.999 in [0, 1)
  %eps = optim.hyper "eps" = 1e-30 in (0, inf)
  %limit = optim.hyper "clip_threshold" = 1 in (0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %quantile = optim.hyper "sensitivity_quantile" = 0.9 in (0, 1]
  %target = optim.hyper "step_target" = 0.1 in (0, 2)
  %history = optim.option "polarity_history" = 8
  optim.require %min_lr <= %max_lr, "min_lr must not exceed max_lr"

  %axes = optim.trait "axes"
  %factored = optim.let %axes >= 2
  %whole = optim.let not %factored
  %h = optim.let clamp(%history, 2, 64)
  %row = optim.state "exp_avg_sq_row" : row if %factored
  %col = optim.state "exp_avg_sq_col" : column if %factored
  %v = optim.state "exp_avg_sq" : element, nonnegative if %whole
  %signs = optim.state "signs" : element, window %h
  %pushes = optim.state "pushes" : tensor
  %length = optim.state "window_length" : tensor
  %rate = optim.state "rate" : group
  %reference = optim.state "reference" : group

  %g = optim.let select(finite(%grad), %grad, 0)
  %row1 = optim.let @automagic.moment(%row, mean(%g * %g over row) + %eps, %beta)
  %col1 = optim.let @automagic.moment(%col, mean(%g * %g over column) + %eps, %beta)
  %v1 = optim.let @automagic.moment(%v, %g * %g, %beta)
  // The inverse root of the second moment is %left * %right.
  %by_row = optim.let @automagic.row_factor(%row1)
  %left = optim.let select(%factored, %by_row, @automagic.inverse_root(%v1 + %eps))
  %right = optim.let select(%factored, @automagic.inverse_root(%col1), 1)
  %balance = optim.let min(1, %reference * sqrt(@bias(%beta, %t)) * %left * %right)
  %u = optim.let @automagic.clip(%g * %left * %right, %limit) * %balance

  // The mean logarithm of the second moment's root, which the next step's reference comes from.
  %log_root = optim.let -select(%factored,
      mean(log(%by_row) over tensor) + mean(log(%right) over tensor), mean(log(%left) over tensor))
  %sensitivity = optim.let %log_root - log(@bias(%beta, %t)) / 2

  // A group's first step only measures.
  %moving = optim.let %reference > 0
  %signs1 = optim.let push(%signs, %u > 0)
  %pushes1 = optim.let select(%moving, @automagic.filled(%pushes, %length, %h), 0)
  %neutral = optim.let 0.5 + asin(%target / 2) / 3.141592653589793
  %vote = optim.let %neutral - flips(%signs1) * (1 / (%h - 1))
  %now = optim.let @automagic.rate(%rate, %lr, %min_lr, %max_lr)
  optim.update %row = %row1, %col = %col1, %v = %v1,
               %signs = select(%moving, %signs1, %signs), %pushes = %pushes1, %length = %h,
               %rate = clamp(%now * @automagic.poll(%pushes1 == %h, %u, %vote), %min_lr, %max_lr),
               %reference = exp(quantile(%sensitivity, size(tensor), %quantile over group)),
               %p = %p - select(%moving, %now, 0) * (%u + %wd * %p)
}
