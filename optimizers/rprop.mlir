// Riedmiller and Braun, "A Direct Adaptive Method for Faster Backpropagation Learning: The RPROP
// Algorithm", as torch.optim.Rprop defines it.

optim.rule @rprop(%p: param, %grad: grad, %t: step) "A step size for each element, steered by signs" {
  %lr = optim.hyper "lr" = 1e-2 in [0, inf)
  %shrink, %grow = optim.hyper "etas" = (0.5, 1.2) in (0, inf)
  %least, %most = optim.hyper "step_sizes" = (1e-6, 50) in [0, inf]
  %maximize = optim.option "maximize" = false
  optim.require %shrink < 1 and %grow > 1, "etas must be one below 1, and then one above"
  optim.require %least <= %most, "step_sizes must be the least, and then the greatest"

  %previous = optim.state "prev" : element
  %size = optim.state "step_size" : element, precise

  %g = optim.let select(%maximize, -%grad, %grad)
  // The product of two small gradients would underflow.
  %trend = optim.let sign(%previous) * %g
  %factor = optim.let select(%trend > 0, %grow, select(%trend < 0, %shrink, 1))
  %size1 = optim.let clamp(select(%t == 1, %lr, %size) * %factor, %least, %most)
  %kept = optim.let select(%trend < 0, 0, %g)
  optim.update %previous = %kept, %size = %size1, %p = %p - sign(%kept) * %size1
}
