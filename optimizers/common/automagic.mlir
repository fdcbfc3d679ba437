// What the versions of Automagic, from Ostris' ai-toolkit, have in common.
optim.import "common/factored.mlir"
optim.import "common/moments.mlir"
optim.import "common/norms.mlir"

// Finite gradients, however large or small, must leave the moments and their roots finite.
optim.func @automagic.bound(%square) {
  optim.yield clamp(%square, 1.2e-38, 1e38)
}

optim.func @automagic.moment(%old, %square, %beta) {
  optim.yield @ema(%old, min(%square, 1e38), %beta)
}

optim.func @automagic.row_factor(%row) {
  optim.yield @row_factor(@automagic.bound(%row), @automagic.bound(mean(%row over matrix)))
}

optim.func @automagic.inverse_root(%square) {
  optim.yield 1 / sqrt(@automagic.bound(%square))
}

// Limits the update's root mean square, and then each element.
optim.func @automagic.clip(%u, %limit) {
  optim.yield clamp(%u / @rms_excess(%u, %limit), -%limit, %limit)
}

// The rate of this step. The state is zero until the first has ended.
optim.func @automagic.rate(%rate, %lr, %min_lr, %max_lr) {
  optim.yield clamp(select(%rate > 0, %rate, %lr), %min_lr, %max_lr)
}

// How many bits a window of length %h holds, which was of length %before at the last step.
optim.func @automagic.filled(%pushes, %before, %h) {
  optim.yield min(select(%before == %h, %pushes, 0) + 1, %h)
}

// What the rate is multiplied by. Each element of a %voting tensor has a say of |u|.
optim.func @automagic.poll(%voting, %u, %vote) {
  %yes = optim.let sum(select(%voting, sum(abs(%u) * %vote over tensor), 0) over group)
  %all = optim.let sum(select(%voting, sum(abs(%u) over tensor), 0) over group)
  optim.yield exp(clamp(%yes / max(%all, 1e-30), -1, 1))
}
