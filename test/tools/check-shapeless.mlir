// Random numbers and dropped state have no shape of their own. A product gives them the weight's.
// RUN: fusestep check %s --no-timing --dtype=f32

optim.rule @sketch(%p: param, %g: grad) {
  %on = optim.option "on" = false
  %m = optim.state "m" : element if %on
  %r = optim.let random(0) / 16777216
  %u = optim.let matmul(matmul(%m + 0.5, 2 * transpose(%r) - 1), %g)
  optim.update %m = %g, %p = %p - 0.01 * %u
}
