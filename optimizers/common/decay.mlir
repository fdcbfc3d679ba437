// The share of a weight that decoupled decay removes in one step. Given the peak rate %max_lr, it
// is corrected for the schedule as in Defazio, arXiv 2506.02285.
optim.func @decay(%wd, %lr, %max_lr) {
  optim.yield %wd * select(given(%max_lr), %lr * %lr / %max_lr, %lr)
}
