// A rule that can act as if it were miscompiled: a product overflows in f32 and not in f64, so
// only the compiled step sees %wrong. The option says where that has an effect.
optim.rule @planted(%p: param, %g: grad) {
  %where = optim.option "where" = 0
  %by = optim.hyper "by" = 1e-4 in [0, inf)
  %m = optim.state "m" : element
  %signs = optim.state "signs" : element, window %where if %where
  %rows = optim.state "rows" : row
  %all = optim.state "all" : group

  %wrong = optim.let not finite(%g * 1e30 * 1e30) and random(0) < 4000
  %off = optim.let %by * %wrong
  optim.update %p = %p - %g * (1 + (%where == 1) * %off),
               %m = %g + (%where == 2) * %off,
               %signs = push(%signs, (%g > 0) == (not (%where == 3 and %wrong))),
               %rows = max(%g * (1 + (%where == 4) * %off) over row),
               %all = sum((%where == 5) * %off over group)
}
