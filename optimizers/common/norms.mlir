// Sizes of whole tensors.

optim.func @norm(%x) {
  optim.yield sqrt(sum(%x * %x over tensor))
}

optim.func @rms(%x) {
  optim.yield sqrt(mean(%x * %x over tensor))
}

// What to divide %x by, so that its root mean square is at most %limit. It stays within f32 even
// if the squares do not.
optim.func @rms_excess(%x, %limit) {
  optim.yield clamp(@rms(%x) / %limit, 1, 1e37)
}
