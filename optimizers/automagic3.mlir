// Automagic, version 3, from Ostris' ai-toolkit: Adafactor's update, with one rate for each group
// that rises while the updates keep their signs, and falls while they alternate.
optim.import "common/automagic.mlir"

optim.rule @automagic3(%p: param, %grad: grad) "Factored moments, and a rate that tunes itself by vote" {
  %lr = optim.hyper "lr" = 1e-6 in [0, inf)
  %min_lr = optim.hyper "min_lr" = 1e-8 in [0, inf)
  %max_lr = optim.hyper "max_lr" = 1e3 in [0, inf]
  %beta = optim.hyper "beta2" = 0.999 in [0, 1)
  %eps = optim.hyper "eps" = 1e-30 in (0, inf)
  %limit = optim.hyper "clip_threshold" = 1 in (0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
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

  %g = optim.let select(finite(%grad), %grad, 0)
  %row1 = optim.let @automagic.moment(%row, mean(%g * %g over row) + %eps, %beta)
  %col1 = optim.let @automagic.moment(%col, mean(%g * %g over column) + %eps, %beta)
  %v1 = optim.let @automagic.moment(%v, %g * %g, %beta)
  // The inverse root of the second moment is %left * %right.
  %by_row = optim.let @automagic.row_factor(%row1)
  %left = optim.let select(%factored, %by_row, @automagic.inverse_root(%v1 + %eps))
  %right = optim.let select(%factored, @automagic.inverse_root(%col1), 1)
  %u = optim.let @automagic.clip(%g * %left * %right, %limit)

  %signs1 = optim.let push(%signs, %u > 0)
  %pushes1 = optim.let @automagic.filled(%pushes, %length, %h)
  %vote = optim.let (flips(%signs1) == 0) - (flips(%signs1) == %h - 1)
  %now = optim.let @automagic.rate(%rate, %lr, %min_lr, %max_lr)
  optim.update %row = %row1, %col = %col1, %v = %v1,
               %signs = %signs1, %pushes = %pushes1, %length = %h,
               %rate = clamp(%now * @automagic.poll(%pushes1 == %h, %u, %vote), %min_lr, %max_lr),
               %p = %p - %now * (%u + %wd * %p)
}
