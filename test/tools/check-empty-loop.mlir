// A loop that never runs still has the extent of its body, so its result can be reduced.
// RUN: fusestep check %s --no-timing --dtype=f32

optim.func @add(%x, %y) {
  optim.yield %x + %y
}

optim.rule @idle(%p: param, %g: grad, %t: step) {
  %n = optim.option "n" = 0
  optim.update %p = %p - 0.01 * %g / sum(repeat(%n, @add(%t, %g)) over row)
}
