// You, Gitman and Ginsburg, "Large Batch Training of Convolutional Networks", arXiv 1708.03888,
// with the options of timm's Lars. "trust_clip" makes it NVIDIA's LARC.
optim.import "common/momentum.mlir"
optim.import "common/norms.mlir"

optim.rule @lars(%p: param, %grad: grad, %t: step) "Momentum, with each tensor's step in proportion to its norm" {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %mu = optim.hyper "momentum" = 0 in [0, inf)
  %tau = optim.hyper "dampening" = 0 in (-inf, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %eta = optim.hyper "trust_coeff" = 1e-3 in [0, inf)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %nesterov = optim.option "nesterov" = false
  %trust_clip = optim.option "trust_clip" = false
  %always = optim.option "always_adapt" = false
  // These drop the buffer where there is no momentum, and the norms' sweep where nothing adapts.
  %buffered = optim.option "buffered" = true
  %decays = optim.option "decays" = true
  optim.require %buffered or %mu == 0, "momentum needs the option 'buffered'"
  optim.require %decays or %wd == 0, "weight_decay needs the option 'decays'"
  optim.require not %nesterov or %mu > 0 and %tau == 0,
                "nesterov needs a positive momentum and zero dampening"

  %b = optim.state "momentum_buffer" : element if %buffered

  %trust = optim.let select(@norm(%p) > 0 and @norm(%grad) > 0,
                            %eta * @norm(%p) / (@norm(%grad) + %wd * @norm(%p) + %eps), 1)
  %scale = optim.let select(%always or %wd > 0, select(%trust_clip, min(1, %trust / %lr), %trust), 1)
  %g = optim.let select(%always or %decays, %scale * (%grad + %wd * %p), %grad)
  %b1 = optim.let select(%buffered, @momentum(%b, %g, %mu, %tau, %t), %g)
  optim.update %b = %b1, %p = %p - %lr * select(%nesterov, %g + %mu * %b1, %b1)
}
