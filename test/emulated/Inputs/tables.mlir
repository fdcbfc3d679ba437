// Each instruction set reads tables in its own way, which changes with their length.
optim.func @entry(%i) { optim.yield sqrt(%i + 2) }
optim.rule @tables(%p: param, %g: grad) {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %i = optim.let int(%g * 1000 / %lr)
  optim.update %p = tabulate(2, @entry(%i)) + tabulate(4, @entry(%i)) + tabulate(16, @entry(%i))
                    + tabulate(32, @entry(%i)) + tabulate(256, @entry(%i))
}
