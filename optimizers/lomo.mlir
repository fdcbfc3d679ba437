// Lv et al., "Full Parameter Fine-tuning for Large Language Models with Limited Resources",
// arXiv 2306.09782. The rule has no state; the saving comes from stepping inside backward.

optim.rule @lomo(%p: param, %g: grad) "Plain descent with decoupled weight decay" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %wd = optim.hyper "weight_decay" = 0 in [0, inf)
  optim.update %p = %p - %lr * (%g + %wd * %p)
}
