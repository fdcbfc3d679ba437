// Zhao et al., "GaLore: Memory-Efficient LLM Training by Gradient Low-Rank Projection",
// arXiv 2403.03507. Their own package is this with "shorter_side" and "keep_moments".
optim.import "common/moments.mlir"

optim.rule @galore(%p: param, %g: grad, %t: step) "AdamW on a low-rank projection of the gradient" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 1e-2 in [0, inf)
  %gap = optim.hyper "update_proj_gap" = 200 in [1, inf)
  %scale = optim.hyper "scale" = 0.25 in [0, inf)
  %rank = optim.option "rank" = 128
  %shorter = optim.option "shorter_side" = false
  %keep = optim.option "keep_moments" = false
  optim.require %rank >= 1, "rank must be at least 1"
  optim.require %gap == floor(%gap), "update_proj_gap must be a whole number"

  %axes = optim.trait "axes"
  %aspect = optim.trait "aspect"
  %large = optim.trait "exceeds rank"
  %projected = optim.let %axes == 2 and %large and %rank >= 1
  %left = optim.let (%aspect >= 0) == (not %shorter)
  // The rank takes the place of the moments' rows or columns, and of the basis' other length.
  %r = optim.let select(%projected and %left, %rank, 0)
  %c = optim.let select(%projected and not %left, %rank, 0)
  %m = optim.state "exp_avg" : element, shape(%r, %c)
  %v = optim.state "exp_avg_sq" : element, nonnegative, shape(%r, %c)
  %basis = optim.state "basis" : element, precise, shape(%c, %r) if %projected

  %refresh = optim.let %projected and %t - 1 == %gap * floor((%t - 1) / %gap)
  %basis1 = optim.let select(%refresh, select(%left, leading(%g, %basis),
                                              transpose(leading(transpose(%g), transpose(%basis)))), %basis)
  %small = optim.let select(%projected, select(%left, matmul(transpose(%basis1), %g),
                                               matmul(%g, transpose(%basis1))), %g)
  %x = optim.let select(finite(%small), %small, 0)

  %restart = optim.let select(%projected and not %keep, %refresh, 0)
  %m1 = optim.let @ema(select(%restart, 0, %m), %x, %b1)
  %v1 = optim.let @ema(select(%restart, 0, %v), %x * %x, %b2)
  %u = optim.let @adam_ratio(%m1, %v1, @bias(%b1, %t), @bias(%b2, %t), %eps)
  %step = optim.let select(%projected,
      %lr * %scale * select(%left, matmul(%basis1, %u), matmul(%u, %basis1)), %lr * %u)
  optim.update %m = %m1, %v = %v1, %basis = %basis1, %p = (1 - %lr * %wd) * %p - %step
}
