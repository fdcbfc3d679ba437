"""The hardest shipped rules, written again in Python."""

import math

import fusestep
from fusestep import ops
from fusestep.ops import automagic, bias, ema, hyper, option, select, state


@fusestep.rule
def automagic4(
    p,
    grad,
    t,
    lr=1e-6,
    min_lr=1e-8,
    max_lr=hyper(1e3, "[0, inf]"),
    beta2=hyper(0.999, "[0, 1)"),
    eps=1e-30,
    clip_threshold=1,
    weight_decay=0,
    sensitivity_quantile=0.9,
    step_target=0.1,
    polarity_history=option(8),
):
    ops.require(min_lr <= max_lr, "min_lr must not exceed max_lr")
    factored = ops.trait("axes") >= 2
    h = ops.clamp(polarity_history, 2, 64)
    row = state("exp_avg_sq_row", "row", when=factored)
    col = state("exp_avg_sq_col", "column", when=factored)
    v = state("exp_avg_sq", nonnegative=True, when=~factored)
    signs = state("signs", window=h)
    pushes, length = state("pushes", "tensor"), state("window_length", "tensor")
    rate, reference = state("rate", "group"), state("reference", "group")

    g = select(ops.finite(grad), grad, 0)
    row.next = automagic.moment(row, ops.mean(g * g, over="row") + eps, beta2)
    col.next = automagic.moment(col, ops.mean(g * g, over="column") + eps, beta2)
    v.next = automagic.moment(v, g * g, beta2)
    by_row = automagic.row_factor(row.next)
    left = select(factored, by_row, automagic.inverse_root(v.next + eps))
    right = select(factored, automagic.inverse_root(col.next), 1)
    balance = ops.min(1, reference * ops.sqrt(bias(beta2, t)) * left * right)
    u = automagic.clip(g * left * right, clip_threshold) * balance

    def mean_log(x):
        return ops.mean(ops.log(x), over="tensor")

    log_root = -select(factored, mean_log(by_row) + mean_log(right), mean_log(left))
    sensitivity = log_root - ops.log(bias(beta2, t)) / 2

    moving = reference > 0
    pushed = ops.push(signs, u > 0)
    signs.next = select(moving, pushed, signs)
    pushes.next = select(moving, automagic.filled(pushes, length, h), 0)
    length.next = h
    vote = 0.5 + ops.asin(step_target / 2) / math.pi - ops.flips(pushed) * (1 / (h - 1))
    now = automagic.rate(rate, lr, min_lr, max_lr)
    rate.next = ops.clamp(now * automagic.poll(pushes.next == h, u, vote), min_lr, max_lr)
    reference.next = ops.exp(
        ops.quantile(sensitivity, ops.size("tensor"), sensitivity_quantile, over="group")
    )
    return p - select(moving, now, 0) * (u + weight_decay * p)


def orthogonalize(x, steps, a, b, c, narrow):
    def keep(x):
        return select(narrow, ops.bf16(x), x)

    def polynomial(gram):
        return b * gram + c * (gram @ gram)

    def one(x):
        z = keep(polynomial(keep(x @ x.T)))
        return keep(a * x + z @ x)

    def two(x):
        gram = x @ x.T
        z = polynomial(gram)
        half = a * gram + z @ gram
        z2 = polynomial(a * half + z @ half)
        return a * a * x + (a * (z + z2) + z2 @ z) @ x

    aspect = ops.trait("aspect")
    pairs = ~narrow & (aspect != 0) & (steps >= 2)
    x = ops.repeat(pairs, two, keep(select(aspect > 0, x.T, x)))
    x = ops.repeat(steps - 2 * pairs, one, x)
    return select(aspect > 0, x.T, x)


@fusestep.rule
def muon(
    p,
    grad,
    lr=1e-3,
    weight_decay=0.1,
    momentum=0.95,
    ns_coefficients=(3.4445, -4.775, 2.0315),
    eps=1e-7,
    nesterov=True,
    ns_steps=option(5),
    ns_bf16=True,
):
    m = state("momentum_buffer")
    g = select(ops.finite(grad), grad, 0)
    m.next = ema(m, g, momentum)
    x = select(nesterov, ema(m.next, g, momentum), m.next)
    unit = x * (1 / ops.max(ops.frobenius(x), ops.max(eps, 1e-37)))
    u = orthogonalize(unit, ns_steps, *ns_coefficients, ns_bf16)
    gain = ops.sqrt(ops.max(1, ops.size("column") / ops.size("row")))
    return p - lr * (gain * u + weight_decay * p)


@fusestep.rule
def galore(
    p,
    g,
    t,
    lr=1e-3,
    betas=(0.9, 0.999),
    eps=1e-8,
    weight_decay=1e-2,
    update_proj_gap=200,
    scale=0.25,
    rank=option(128),
    shorter_side=False,
    keep_moments=False,
):
    b1, b2 = betas
    projected = (ops.trait("axes") == 2) & ops.trait("exceeds rank")
    left = (ops.trait("aspect") >= 0) == ~shorter_side
    r, c = select(projected & left, rank, 0), select(projected & ~left, rank, 0)
    m = state("exp_avg", shape=(r, c))
    v = state("exp_avg_sq", nonnegative=True, shape=(r, c))
    basis = state("basis", precise=True, shape=(c, r), when=projected)

    refresh = projected & ((t - 1) % update_proj_gap == 0)
    fresh = select(left, ops.leading(g, basis), ops.leading(g.T, basis.T).T)
    q = basis.next = select(refresh, fresh, basis)
    small = select(projected, select(left, q.T @ g, g @ q.T), g)
    x = select(ops.finite(small), small, 0)

    restart = select(projected & ~keep_moments, refresh, 0)
    m.next = ema(select(restart, 0, m), x, b1)
    v.next = ema(select(restart, 0, v), x * x, b2)
    u = ops.adam_ratio(m.next, v.next, bias(b1, t), bias(b2, t), eps)
    step = select(projected, lr * scale * select(left, q @ u, u @ q), lr * u)
    return (1 - lr * weight_decay) * p - step
