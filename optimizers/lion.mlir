// Chen et al., "Symbolic Discovery of Optimization Algorithms", arXiv 2302.06675, with the options
// of timm's Lion.
optim.import "common/caution.mlir"
optim.import "common/decay.mlir"
optim.import "common/moments.mlir"

optim.rule @lion(%p: param, %grad: grad) "Steps by the sign of the momentum" {
  %lr = optim.hyper "lr" = 1e-4 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.99) in [0, 1)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %max_lr = optim.hyper "max_lr" = none in (0, inf)
  %caution = optim.option "caution" = false
  %maximize = optim.option "maximize" = false

  %m = optim.state "exp_avg" : element

  %g = optim.let select(%maximize, -%grad, %grad)
  %sign = optim.let sign(@ema(%m, %g, %b1))
  %u = optim.let select(%caution, @cautious(%sign, %g), %sign)
  optim.update %m = @ema(%m, %g, %b2), %p = %p - (%lr * %u + @decay(%wd, %lr, %max_lr) * %p)
}
