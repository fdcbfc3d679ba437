"""The update rules in f64, written from their papers and sharing nothing with the specs.

Each takes a weight, its gradient, its state by name and the step count from 1, and returns the new
weight and the new state. State that is absent is zero. `step_group` runs any of them over a group.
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


def lomo(p, g, state, t, *, lr, weight_decay):
    return p * (1 - lr * weight_decay) - lr * g, {}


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


def _rms(x):
    return x.square().mean().sqrt()


def adafactor(p, g, state, t, *, lr, beta2_decay, eps, weight_decay, d=1.0, maximize=False):
    least_root, least_scale = eps
    beta = 1 - t**beta2_decay
    if g.dim() < 2:
        variance = _ema(state, "variance", g * g, beta)
        new_state = {"variance": variance}
    else:
        row = _ema(state, "row_var", (g * g).mean(-1, keepdim=True), beta)
        column = _ema(state, "col_var", (g * g).mean(-2, keepdim=True), beta)
        variance = row * column / row.mean(-2, keepdim=True).clamp(min=least_root)
        new_state = {"row_var": row, "col_var": column}
    u = (-g if maximize else g) / variance.sqrt().clamp(min=least_root)
    rate = min(lr, t**-0.5) * max(least_scale, _rms(p))
    return p * (1 - lr * weight_decay) - rate * u / max(1, _rms(u) / d), new_state


def lamb(
    p,
    g,
    state,
    t,
    *,
    lr,
    betas,
    eps,
    weight_decay,
    bias_correction=True,
    grad_averaging=True,
    trust_clip=False,
    always_adapt=False,
    caution=False,
    decoupled_decay=False,
):
    beta1, beta2 = betas
    m = _ema(state, "exp_avg", g if grad_averaging else g / (1 - beta1), beta1)
    v = _ema(state, "exp_avg_sq", g * g, beta2)
    new_state = {"exp_avg": m, "exp_avg_sq": v}
    if bias_correction:
        m, v = m / (1 - beta1**t), v / (1 - beta2**t)
    u = m / (v.sqrt() + eps)
    if caution:
        agrees = (u * g > 0).double()
        u = u * agrees / max(agrees.mean(), 1e-3)
    if decoupled_decay:
        p = p * (1 - lr * weight_decay)
    else:
        u = u + weight_decay * p
    if (weight_decay or always_adapt) and p.norm() > 0 and u.norm() > 0:
        trust = p.norm() / u.norm()
        u = u * (min(trust, 1) if trust_clip else trust)
    return p - lr * u, new_state


def _second_moment(g, state, beta2, eps):
    if g.dim() < 2:
        v = _ema(state, "exp_avg_sq", g * g, beta2)
        return v + eps, {"exp_avg_sq": v}
    row = _ema(state, "exp_avg_sq_row", (g * g + eps).mean(-1, keepdim=True), beta2)
    column = _ema(state, "exp_avg_sq_col", (g * g + eps).mean(-2, keepdim=True), beta2)
    new_state = {"exp_avg_sq_row": row, "exp_avg_sq_col": column}
    return row * column / row.mean(-2, keepdim=True), new_state


def quantile(pairs, fraction):
    """The least of the (value, weight) pairs at which the running weight reaches the fraction."""
    running, whole = 0, sum(weight for _, weight in pairs)
    for value, weight in sorted(pairs):
        running += weight
        if running >= fraction * whole:
            return value


def automagic3(
    members,
    pooled,
    *,
    lr,
    min_lr=1e-8,
    max_lr=1e3,
    beta2=0.999,
    eps=1e-30,
    clip_threshold=1.0,
    weight_decay=0.0,
    polarity_history=8,
    balance=None,
):
    """Has the form of `step_group`. The state `signs` is the window's bits, oldest first."""
    length = min(max(polarity_history, 2), 64)
    rate, reference = pooled.get("rate", min(max(lr, min_lr), max_lr)), pooled.get("reference")
    results, votes, reports = [], [], []
    for p, g, state, t in members:
        g = g.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
        variance, new_state = _second_moment(g, state, beta2, eps)
        reports.append(((variance.log().mean().item() - math.log(1 - beta2**t)) / 2, p.numel()))
        if balance and reference is None:
            results.append((p, state | new_state))
            continue
        u = g / variance.sqrt()
        u = (u / max(1, _rms(u) / clip_threshold)).clamp(-clip_threshold, clip_threshold)
        if balance:
            u = u * (reference * math.sqrt(1 - beta2**t) / variance.sqrt()).clamp(max=1)
        signs = torch.stack([*state.get("signs", ()), u > 0])[-length:]
        if len(signs) == length:
            flips = (signs[1:] != signs[:-1]).double().sum(0)
            if balance:
                opinion = 0.5 + math.asin(balance["step_target"] / 2) / math.pi
                opinion = opinion - flips / (length - 1)
            else:
                opinion = (flips == 0).double() - (flips == length - 1).double()
            votes.append(((u.abs() * opinion).sum().item(), u.abs().sum().item()))
        results.append((p - rate * (u + weight_decay * p), new_state | {"signs": signs}))

    if votes:
        numerator, denominator = map(sum, zip(*votes, strict=True))
        rate *= math.exp(min(max(numerator / max(denominator, 1e-30), -1), 1))
        rate = min(max(rate, min_lr), max_lr)
    pooled = pooled | {"rate": rate}
    if balance and reports:
        pooled["reference"] = math.exp(quantile(reports, balance["sensitivity_quantile"]))
    return results, pooled


def automagic4(members, pooled, *, sensitivity_quantile=0.9, step_target=0.1, **settings):
    balance = {"sensitivity_quantile": sensitivity_quantile, "step_target": step_target}
    return automagic3(members, pooled, balance=balance, **settings)


# The rules that keep factors of the second moment, and among them those with state for a group.
POOLING = (automagic3, automagic4)
FACTORED = (adafactor, *POOLING)


def step_group(reference, members, pooled, **settings):
    """Takes (weight, gradient, state, count) for each member, and the group's own state by name.

    Returns (weight, state) for each member, and the group's new state.
    """
    if hasattr(reference, "step_group"):
        return reference.step_group(members, pooled, **settings)
    if reference in POOLING:
        return reference(members, pooled, **settings)
    return [reference(*member, **settings) for member in members], pooled


def clip_factor(gradients, max_grad_norm):
    norm = math.hypot(*(g.norm().item() for g in gradients))
    return min(max_grad_norm / (norm + 1e-6), 1)
