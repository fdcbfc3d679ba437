// A schedule-free rule trains at y = beta * x + (1 - beta) * z, and is evaluated at the average x.
// This moves the weight from one to the other. The gradient plays no part.

optim.rule @schedule_free(%p: param, %g: grad, %t: step) {
  %beta = optim.hyper "beta" = 0.9 in (0, 1)
  %training = optim.option "train_mode" = true
  %z = optim.state "z" : element, precise
  // Until a weight has been stepped, all three are the same, and its state is still zero.
  %share = optim.let select(%t == 1, 0, select(%training, 1 - %beta, 1 - 1 / %beta))
  optim.update %z = %z, %p = %p + %share * (%z - %p)
}
