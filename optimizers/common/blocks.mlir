// What the formats with blocks share.

// What is not finite must not spoil its neighbours through the scale. This turns an infinity into
// NaN, which max and min pass over, and which therefore ends as zero.
optim.func @blocks.screen(%x) {
  optim.yield 0 * %x + %x
}
