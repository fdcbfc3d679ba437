// The next momentum buffer, as torch.optim.SGD keeps it: the first gradient enters undamped.
optim.func @momentum(%b, %g, %mu, %dampening, %t) {
  optim.yield select(%t == 1 or %mu == 0, %g, %mu * %b + (1 - %dampening) * %g)
}
