// From lecture 6 of Hinton's course on neural networks, as torch.optim.RMSprop defines it. The
// centered form is from Graves, "Generating Sequences With Recurrent Neural Networks",
// arXiv 1308.0850.
optim.import "common/moments.mlir"

optim.rule @rmsprop(%p: param, %grad: grad) "Divides by the gradient's recent root mean square" {
  %lr = optim.hyper "lr" = 1e-2 in [0, inf)
  %alpha = optim.hyper "alpha" = 0.99 in [0, 1]
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  %mu = optim.hyper "momentum" = 0 in [0, inf)
  %centered = optim.option "centered" = false
  %maximize = optim.option "maximize" = false
  %buffered = optim.option "buffered" = false
  optim.require %buffered or %mu == 0, "momentum needs the option 'buffered'"

  // The variance is a difference of these two, which their rounding could make negative.
  %v = optim.state "square_avg" : element, nonnegative, precise(%centered)
  %m = optim.state "grad_avg" : element, precise if %centered
  %b = optim.state "momentum_buffer" : element if %buffered

  %g = optim.let select(%maximize, -%grad, %grad) + %wd * %p
  %v1 = optim.let @ema(%v, %g * %g, %alpha)
  %m1 = optim.let @ema(%m, %g, %alpha)
  %u = optim.let %g / (sqrt(select(%centered, %v1 - %m1 * %m1, %v1)) + %eps)
  %b1 = optim.let select(%buffered, %mu * %b + %u, %u)
  optim.update %v = %v1, %m = %m1, %b = %b1, %p = %p - %lr * %b1
}
