// Shazeer and Stern, "Adafactor: Adaptive Learning Rates with Sublinear Memory Cost",
// arXiv 1804.04235, as torch.optim.Adafactor defines it.
optim.import "common/factored.mlir"
optim.import "common/moments.mlir"
optim.import "common/norms.mlir"

optim.rule @adafactor(%p: param, %grad: grad, %t: step) "Factored moments, and steps relative to the weight" {
  %lr = optim.hyper "lr" = 1e-2 in [0, inf)
  %decay = optim.hyper "beta2_decay" = -0.8 in (-inf, 0]
  %eps1, %eps2 = optim.hyper "eps" = (none, 1e-3) in [0, inf)
  %d = optim.hyper "d" = 1 in [1, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %maximize = optim.option "maximize" = false

  %axes = optim.trait "axes"
  %epsilon = optim.trait "epsilon"
  %factored = optim.let %axes >= 2
  %whole = optim.let not %factored
  %row = optim.state "row_var" : row if %factored
  %col = optim.state "col_var" : column if %factored
  %v = optim.state "variance" : element, nonnegative if %whole

  %g = optim.let select(%maximize, -%grad, %grad)
  %beta = optim.let 1 - pow(%t, %decay)
  %row1 = optim.let @ema(%row, mean(%g * %g over row), %beta)
  %col1 = optim.let @ema(%col, mean(%g * %g over column), %beta)
  %v1 = optim.let @ema(%v, %g * %g, %beta)

  %floor = optim.let select(given(%eps1), %eps1, %epsilon)
  %inverse_root = optim.let select(%factored,
      @row_factor(%row1, max(mean(%row1 over matrix), %floor)) * @column_factor(%col1), 1 / sqrt(%v1))
  %u = optim.let %g * min(%inverse_root, 1 / %floor)
  %rate = optim.let max(%eps2, @rms(%p)) * min(%lr, 1 / sqrt(%t))
  optim.update %row = %row1, %col = %col1, %v = %v1,
               %p = %p - (%lr * %wd * %p + %rate / @rms_excess(%u, %d) * %u)
}
