// Luo et al., "CAME: Confidence-guided Adaptive Memory Efficient Optimization", arXiv 2307.02047,
// as their package defines it.
optim.import "common/factored.mlir"
optim.import "common/moments.mlir"
optim.import "common/norms.mlir"

optim.func @came.inverse_root(%row, %col) {
  optim.yield @row_factor(%row, mean(%row over matrix)) * @column_factor(%col)
}

optim.rule @came(%p: param, %g: grad) "Adafactor with momentum, trusted where the two agree" {
  %lr = optim.hyper "lr" = 2e-4 in [0, inf)
  %eps1, %eps2 = optim.hyper "eps" = (1e-30, 1e-16) in [0, inf)
  %limit = optim.hyper "clip_threshold" = 1 in (0, inf)
  %b1, %b2, %b3 = optim.hyper "betas" = (0.9, 0.999, 0.9999) in [0, 1)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)

  %axes = optim.trait "axes"
  %factored = optim.let %axes >= 2
  %whole = optim.let not %factored
  %m = optim.state "exp_avg" : element
  %row = optim.state "exp_avg_sq_row" : row if %factored
  %col = optim.state "exp_avg_sq_col" : column if %factored
  %doubt_row = optim.state "exp_avg_res_row" : row if %factored
  %doubt_col = optim.state "exp_avg_res_col" : column if %factored
  %v = optim.state "exp_avg_sq" : element, nonnegative if %whole

  %row1 = optim.let @ema(%row, mean(%g * %g over row) + %eps1, %b2)
  %col1 = optim.let @ema(%col, mean(%g * %g over column) + %eps1, %b2)
  %v1 = optim.let @ema(%v, %g * %g + %eps1, %b2)
  %raw = optim.let select(%factored, %g * @came.inverse_root(%row1, %col1), %g / sqrt(%v1))
  %u = optim.let %raw / @rms_excess(%raw, %limit)
  %m1 = optim.let @ema(%m, %u, %b1)

  %doubt = optim.let (%u - %m1) * (%u - %m1)
  %doubt_row1 = optim.let @ema(%doubt_row, mean(%doubt over row) + %eps2, %b3)
  %doubt_col1 = optim.let @ema(%doubt_col, mean(%doubt over column) + %eps2, %b3)
  %step = optim.let select(%factored, %m1 * @came.inverse_root(%doubt_row1, %doubt_col1), %m1)
  optim.update %m = %m1, %row = %row1, %col = %col1, %v = %v1,
               %doubt_row = %doubt_row1, %doubt_col = %doubt_col1, %p = %p - %lr * (%step + %wd * %p)
}
