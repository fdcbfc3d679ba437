// Zeiler, "ADADELTA: An Adaptive Learning Rate Method", arXiv 1212.5701, as torch.optim.Adadelta
// defines it.
optim.import "common/moments.mlir"

optim.rule @adadelta(%p: param, %grad: grad) "Scales the gradient by the size of past steps" {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %rho = optim.hyper "rho" = 0.9 in [0, 1]
  %eps = optim.hyper "eps" = 1e-6 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %maximize = optim.option "maximize" = false

  %v = optim.state "square_avg" : element, nonnegative
  %u = optim.state "acc_delta" : element, nonnegative

  %g = optim.let select(%maximize, -%grad, %grad) + %wd * %p
  %v1 = optim.let @ema(%v, %g * %g, %rho)
  %delta = optim.let sqrt((%u + %eps) / (%v1 + %eps)) * %g
  optim.update %v = %v1, %u = @ema(%u, %delta * %delta, %rho), %p = %p - %lr * %delta
}
