// Stochastic gradient descent as torch.optim.SGD defines it, with Nesterov momentum from
// Sutskever et al., "On the Importance of Initialization and Momentum in Deep Learning", 2013.
optim.import "common/momentum.mlir"

optim.rule @sgd(%p: param, %grad: grad, %t: step) "Stochastic gradient descent with momentum" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %mu = optim.hyper "momentum" = 0 in [0, inf)
  %tau = optim.hyper "dampening" = 0 in (-inf, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %nesterov = optim.option "nesterov" = false
  %maximize = optim.option "maximize" = false
  // Without momentum the buffer is wasted memory, and this option drops it.
  %buffered = optim.option "buffered" = true
  optim.require %buffered or %mu == 0, "momentum needs the option 'buffered'"
  optim.require not %nesterov or %mu > 0 and %tau == 0,
                "nesterov needs a positive momentum and zero dampening"

  %b = optim.state "momentum_buffer" : element if %buffered

  %g = optim.let select(%maximize, -%grad, %grad) + %wd * %p
  %b1 = optim.let select(%buffered, @momentum(%b, %g, %mu, %tau, %t), %g)
  optim.update %b = %b1, %p = %p - %lr * select(%nesterov, %g + %mu * %b1, %b1)
}
