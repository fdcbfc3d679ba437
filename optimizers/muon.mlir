// Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024, as
// torch.optim.Muon defines it.
optim.import "common/moments.mlir"
optim.import "common/orthogonal.mlir"

optim.rule @muon(%p: param, %grad: grad) "Momentum, made orthogonal by Newton-Schulz steps" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0.1 in [0, inf)
  %mu = optim.hyper "momentum" = 0.95 in [0, inf)
  %a, %b, %c = optim.hyper "ns_coefficients" = (3.4445, -4.775, 2.0315) in (-inf, inf)
  %eps = optim.hyper "eps" = 1e-7 in [0, inf)
  %nesterov = optim.option "nesterov" = true
  %steps = optim.option "ns_steps" = 5
  %narrow = optim.option "ns_bf16" = true
  // 0 is the original's, 1 matches AdamW's root mean square, and 2 is the spectral one, unclamped.
  %scaling = optim.option "lr_scaling" = 0
  %allowed = optim.let 0 <= %steps and %steps < 100
  optim.require %allowed, "ns_steps must be from 0 to 99"
  optim.require 0 <= %scaling and %scaling <= 2, "lr_scaling must be 0, 1 or 2"

  // Loops are unfolded before requirements are checked.
  %trips = optim.let select(%allowed, %steps, 0)
  %aspect = optim.trait "aspect"
  %m = optim.state "momentum_buffer" : element

  // One value that is not finite would spoil a whole matrix.
  %g = optim.let select(finite(%grad), %grad, 0)
  %m1 = optim.let @ema(%m, %g, %mu)
  %x = optim.let select(%nesterov, @ema(%m1, %g, %mu), %m1)
  %unit = optim.let %x * (1 / max(@frobenius(%x), max(%eps, 1e-37)))
  %u = optim.let @orthogonalize(%unit, %aspect, %trips, %a, %b, %c, %narrow)

  %ratio = optim.let size(column) / size(row)
  %gain = optim.let select(%scaling == 1, 0.2 * sqrt(max(size(column), size(row))),
                           sqrt(select(%scaling == 0, max(1, %ratio), %ratio)))
  optim.update %m = %m1, %p = %p - %lr * (%gain * %u + %wd * %p)
}
