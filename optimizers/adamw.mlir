// Loshchilov and Hutter, "Decoupled Weight Decay Regularization", arXiv 1711.05101.
// The options are those of torch.optim.AdamW and of DeepSpeed's CPU Adam.
optim.import "common/moments.mlir"

optim.rule @adamw(%p: param, %grad: grad, %t: step) "Adam with decoupled weight decay" {
  %lr = optim.hyper "lr" = 1e-3 in [0, inf)
  %b1, %b2 = optim.hyper "betas" = (0.9, 0.999) in [0, 1)
  %eps = optim.hyper "eps" = 1e-8 in [0, inf)
  %wd = optim.hyper "weight_decay" = 1e-2 in [0, inf)
  %amsgrad = optim.option "amsgrad" = false
  %maximize = optim.option "maximize" = false
  %decoupled = optim.option "adamw_mode" = true
  %corrected = optim.option "bias_correction" = true

  %m = optim.state "exp_avg" : element
  %v = optim.state "exp_avg_sq" : element, nonnegative
  %peak = optim.state "max_exp_avg_sq" : element, nonnegative if %amsgrad

  %descent = optim.let select(%maximize, -%grad, %grad)
  %g = optim.let select(%decoupled, %descent, %descent + %wd * %p)
  %m1 = optim.let @ema(%m, %g, %b1)
  %v1 = optim.let @ema(%v, %g * %g, %b2)
  %peak1 = optim.let select(%amsgrad, max(%v1, %peak), %v1)
  %c1 = optim.let select(%corrected, @bias(%b1, %t), 1)
  %c2 = optim.let select(%corrected, @bias(%b2, %t), 1)
  %u = optim.let @adam_ratio(%m1, %peak1, %c1, %c2, %eps)
  optim.update %m = %m1, %v = %v1, %peak = %peak1,
               %p = %p - %lr * select(%decoupled, %u + %wd * %p, %u)
}
