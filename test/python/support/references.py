"""The update rules in f64, written from their papers and sharing nothing with the specs.

Each takes a weight, its gradient, its state by name and the step count from 1, and returns the new
weight and the new state. State that is absent is zero.
"""

import math

import torch


def _ema(state, name, value, beta):
    return beta * state.get(name, 0.0) + (1 - beta) * value


def adam(
    p,
    g,
    state,
    t,
    *,
    lr,
    betas,
    eps,
    weight_decay,
    amsgrad=False,
    maximize=False,
    decoupled_weight_decay=False,
    bias_correction=True,
):
    beta1, beta2 = betas
    if maximize:
        g = -g
    if decoupled_weight_decay:
        p = p * (1 - lr * weight_decay)
    else:
        g = g + weight_decay * p
    m = _ema(state, "exp_avg", g, beta1)
    v = _ema(state, "exp_avg_sq", g * g, beta2)
    new_state = {"exp_avg": m, "exp_avg_sq": v}
    if amsgrad:
        v = new_state["max_exp_avg_sq"] = torch.maximum(v, state.get("max_exp_avg_sq", v))
    if bias_correction:
        m, v = m / (1 - beta1**t), v / (1 - beta2**t)
    return p - lr * m / (v.sqrt() + eps), new_state


def adamw(*operands, **settings):
    return adam(*operands, decoupled_weight_decay=True, **settings)


def cpu_adam(*operands, adamw_mode=True, **settings):
    return adam(*operands, decoupled_weight_decay=adamw_mode, **settings)


def sgd(
    p, g, state, t, *, lr, weight_decay, momentum=0, dampening=0, nesterov=False, maximize=False
):
    g = (-g if maximize else g) + weight_decay * p
    if momentum == 0:
        return p - lr * g, {}
    # As in torch, the first gradient enters the buffer undamped.
    buffer = momentum * state.get("momentum_buffer", 0.0) + (1 if t == 1 else 1 - dampening) * g
    direction = g + momentum * buffer if nesterov else buffer
    return p - lr * direction, {"momentum_buffer": buffer}


def ademamix(p, g, state, t, *, lr, betas, alpha, eps, weight_decay, t_alpha=None, t_beta3=None):
    beta1, beta2, beta3 = betas
    if t_alpha is not None:
        alpha *= min(t / t_alpha, 1)
    if t_beta3 is not None:
        # The schedule moves the average's time constant, -1 / ln(beta), in a straight line.
        done = min(t / t_beta3, 1)
        beta3 = math.exp(1 / ((1 - done) / math.log(beta1) + done / math.log(beta3)))
    fast = _ema(state, "exp_avg", g, beta1)
    slow = _ema(state, "exp_avg_slow", g, beta3)
    v = _ema(state, "exp_avg_sq", g * g, beta2)
    direction = (fast / (1 - beta1**t) + alpha * slow) / ((v / (1 - beta2**t)).sqrt() + eps)
    new_state = {"exp_avg": fast, "exp_avg_slow": slow, "exp_avg_sq": v}
    return p - lr * (direction + weight_decay * p), new_state
