// Pagliardini, Ablin and Grangier, "The AdEMAMix Optimizer: Better, Faster, Older",
// arXiv 2409.03137.
optim.import "common/moments.mlir"

// Goes from %from to %to as %s goes from 0 to 1, so that the average's half-life grows linearly.
optim.func @warm_beta(%from, %to, %s) {
  optim.yield min(exp(log(%from) * log(%to) / ((1 - %s) * log(%to) + %s * log(%from))), %to)
}

optim.rule @ademamix(%p: param, %g: grad, %t: step) "Adam with a second, slow average of gradients" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2, %b3 = optim.hyper "betas" = (0.9, 0.999, 0.9999) in [0, 1)
  %alpha = optim.hyper "alpha" = 5 in [0, inf)
  %t_alpha = optim.hyper "t_alpha" = none in (0, inf)
  %t_beta3 = optim.hyper "t_beta3" = none in (0, inf)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 1e-2 in [0, inf)
  optim.require not given(%t_beta3) or 0 < %b1 and %b1 <= %b3,
                "the t_beta3 schedule needs 0 < betas[0] <= betas[2]"

  %fast = optim.state "exp_avg" : element
  %slow = optim.state "exp_avg_slow" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative

  %alpha_t = optim.let select(given(%t_alpha), min(%t * %alpha / %t_alpha, %alpha), %alpha)
  %b3_t = optim.let select(given(%t_beta3), @warm_beta(%b1, %b3, min(%t / %t_beta3, 1)), %b3)
  %fast1 = optim.let @ema(%fast, %g, %b1)
  %slow1 = optim.let @ema(%slow, %g, %b3_t)
  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %mix = optim.let %fast1 / @bias(%b1, %t) + %alpha_t * %slow1
  %u = optim.let %mix / (sqrt(%v1) / sqrt(@bias(%b2, %t)) + %eps)
  optim.update %fast = %fast1, %slow = %slow1, %v = %v1, %p = %p - %lr * (%u + %wd * %p)
}
