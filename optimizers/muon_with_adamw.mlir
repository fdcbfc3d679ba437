// Liu et al., "Muon is Scalable for LLM Training", arXiv 2502.16982, as in their Moonlight code.
// Groups without "use_muon" take AdamW, with eps added before the bias correction.
optim.import "common/moments.mlir"
optim.import "common/orthogonal.mlir"

optim.rule @muon_with_adamw(%p: param, %grad: grad, %t: step) "Muon for some groups, and AdamW for the others" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %wd = optim.hyper "wd" = 0.1 in [0, inf)
  %mu = optim.hyper "momentum" = 0.95 in [0, inf)
  %b1, %b2 = optim.hyper "adamw_betas" = (0.9, 0.95) in [0, 1)
  %eps = optim.hyper "adamw_eps" = 1e-8 in [0, inf)
  %muon = optim.option "use_muon" = true
  %nesterov = optim.option "nesterov" = true
  %steps = optim.option "ns_steps" = 5
  %narrow = optim.option "ns_bf16" = true
  %allowed = optim.let 0 <= %steps and %steps < 100
  optim.require %allowed, "ns_steps must be from 0 to 99"

  // Loops are unfolded before requirements are checked.
  %trips = optim.let select(%allowed, %steps, 0)
  %aspect = optim.trait "aspect"
  %adamw = optim.let not %muon
  %b = optim.state "momentum_buffer" : element if %muon
  %m = optim.state "exp_avg" : element if %adamw
  %v = optim.state "exp_avg_sq" : element, nonnegative if %adamw

  // One value that is not finite would spoil a whole matrix, and so would a sum that overflowed.
  %g = optim.let select(finite(%grad), clamp(%grad, -1e30, 1e30), 0)
  %next = optim.let %mu * %b + %g
  %x = optim.let select(%nesterov, %g + %mu * %next, %next)
  %unit = optim.let %x * (1 / (@frobenius(%x) + 1e-7))
  %orthogonal = optim.let 0.2 * sqrt(max(size(column), size(row)))
                          * @orthogonalize(%unit, %aspect, %trips, 3.4445, -4.775, 2.0315, %narrow)

  %m1 = optim.let @ema(%m, %g, %b1)
  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %adaptive = optim.let sqrt(@bias(%b2, %t)) / @bias(%b1, %t) * %m1 / (sqrt(%v1) + %eps)
  optim.update %b = %next, %m = %m1, %v = %v1,
               %p = %p - %lr * (select(%muon, %orthogonal, %adaptive) + %wd * %p)
}
