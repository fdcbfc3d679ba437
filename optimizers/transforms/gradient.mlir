// What the compiler does to a gradient before a rule sees it, when asked.

optim.func @fusestep.unscale(%g, %scale) {
  optim.yield %g / %scale
}

optim.func @fusestep.norm(%g) {
  optim.yield sqrt(sum(%g * %g over global))
}

// As torch.nn.utils.clip_grad_norm_ does it.
optim.func @fusestep.clip(%g, %norm, %limit) {
  optim.yield %g * min(%limit / (%norm + 1e-6), 1)
}
