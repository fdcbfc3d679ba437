// Whatever of the dialect the shipped rules leave out.
optim.func @entry(%i, %offset) {
  optim.yield %i * %i - %offset
}

optim.func @shrink(%x, %by) {
  optim.yield %x * %by + tanh(%x)
}

optim.rule @everything(%p: param, %g: grad, %t: step) {
  %length = optim.option "length" = 11
  %never = optim.option "never" = false
  %aspect = optim.trait "aspect"
  %zero = optim.let 0
  %three = optim.let 3
  %signs = optim.state "signs" : element, window %length
  %absent = optim.state "absent" : element, window %length if %never
  %bits = optim.state "bits" : element, precise
  %reals = optim.state "reals" : element, precise
  %noise = optim.state "noise" : element, shape(%three, %zero)
  %sketch = optim.state "sketch" : element, shape(%zero, %three)
  %row = optim.state "row" : row
  %column = optim.state "column" : column
  %matrix = optim.state "matrix" : matrix
  %tensor = optim.state "tensor" : tensor
  %group = optim.state "group" : group

  %next = optim.let select(%g < -0.1, %signs, push(%signs, %g > 0))
  %i = optim.let int(40 * %g)
  %spread = optim.let mean(%g over row) per element
  optim.update
      %signs = %next,
      %absent = push(%absent, %g),
      %bits = ones(%next) + 20 * flips(%next) + ones(push(%absent, 1)) + bitand(shr(bits(%p), 20), 7)
              + lookup(%i, 1, 2, 4, 8) + tabulate(8, @entry(%i, %length)) + exponent(%p),
      %reals = copysign(asin(clamp(%g, -0.9, 0.9)), %p) + round(9 * %g) + floor(9 * %p) + exp(%g)
               + ldexp(1 + abs(%g), %i) + frombits(bits(%g)) + log(2 + %p) + pow(abs(%g), 0.3)
               + repeat(2 + %aspect, @shrink(%g, 0.5)),
      %noise = %noise / 2 + random(1) * pow(2, -24),
      %sketch = matmul(%g, transpose(%noise)),
      %row = min(%g over row) + size(row) / size(matrix),
      %column = max(%g over column) + mean(max(%g over row) over matrix),
      %matrix = min(sum(%g over column) over matrix) + sum(select(%never, %g, %row) over matrix),
      %tensor = sum(%spread over tensor) + mean(%column over tensor) + sum(%matrix over tensor),
      %group = mean(%g over group) + mean(%t over global) + max(%row over group) + min(%p over global)
               + quantile(%tensor, %t, 0.3 over global),
      %p = %p - 0.01 * sign(%g) * (%group > 0 or %t <= 2) - 1e-4 * mean(%matrix over group)
}
