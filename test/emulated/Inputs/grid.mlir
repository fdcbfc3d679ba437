// Every kind of loop and total, with bits on the way. Only small whole numbers are summed, so the
// order does not matter.
optim.rule @grid(%p: param, %g: grad) {
  %n = optim.let 3
  %w = optim.state "w" : element, window %n
  %r = optim.state "r" : row
  %c = optim.state "c" : column
  %whole = optim.let round(8 * %g)
  %r1 = optim.let %r + sum(%whole over row)
  %c1 = optim.let %c + sum(%whole over column)
  %m = optim.let sum(%r1 over matrix) - min(%c1 over matrix)
  %w1 = optim.let push(%w, %g * %r1 > %c1)
  %spread = optim.let max(%g over row) - min(%g over column)
  optim.update %w = %w1, %r = %r1, %c = %c1,
               %p = %g * %r1 + %c1 * %spread + %m * ones(%w1)
                    + sum(%whole over tensor) * max(%m over tensor) + log(1 + abs(%r1))
}
