"""GaLore's equations in f64.

Singular vectors are fixed only up to sign, and are sensitive where their values are close. So each
basis is checked by itself, and the rest of the step is worked out from the basis that was stored.
"""

import math

import torch

from support.checks import arithmetic_error, assert_identical, assert_stores, reduction_error
from support.storage import decode_state, format_of
from support.tensors import exact


def assert_orthonormal(columns):
    size, rank = columns.shape
    error = columns.T @ columns - torch.eye(rank, dtype=torch.float64)
    assert error.abs().max() <= reduction_error(size)


def distances(columns, want):
    """Of each column from that of `want`, or from its negative."""
    columns, want = exact(columns), want[:, : columns.shape[1]]
    return torch.minimum((columns - want).norm(dim=0), (columns + want).norm(dim=0))


def assert_leading(columns, grad):
    """A small change of a matrix turns a singular vector by that change over its value's gap."""
    assert_orthonormal(columns)
    want, values, _ = torch.linalg.svd(grad, full_matrices=False)
    below = values[:-1] - values[1:]
    gaps = torch.minimum(below, torch.cat([values[:1], below[:-1]]))[: columns.shape[1]]
    assert (distances(columns, want) * gaps).max() <= reduction_error(grad.numel()) * values[0]


def check(group, param, entry, before, relative):
    start, grad, old, count = before
    new, (b1, b2), rank = decode_state(entry), group["betas"], group["rank"]
    rate, up, noise_in = group["lr"], lambda u, basis: u, 0
    basis = torch.ones(())
    if param.ndim == 2 and min(param.shape) > rank:
        m, n = param.shape
        left = (m >= n) != group["shorter_side"]
        basis, rate = exact(entry["basis"]), rate * group["scale"]
        assert (basis.shape, format_of(entry["basis"])) == ((m, rank) if left else (rank, n), "f32")
        due = (count - 1) % group["update_proj_gap"] == 0
        if due and grad.isfinite().all():
            assert_leading(*((basis, grad) if left else (basis.T, grad.T)))
        else:
            assert_identical(basis, old.get("basis", torch.zeros_like(basis)))
        if due and not group["keep_moments"]:
            old = {}

        def down(g, basis):
            return basis.T @ g if left else g @ basis.T

        def up(u, basis):
            return basis @ u if left else u @ basis

        noise_in = (relative + reduction_error(max(m, n))) * down(grad.abs(), basis.abs())
        grad, noise_in = down(grad, basis).nan_to_num(0, 0, 0), noise_in.nan_to_num(0, 0, 0)

    first = b1 * old.get("exp_avg", 0) + (1 - b1) * grad
    second = b2 * old.get("exp_avg_sq", 0) + (1 - b2) * grad**2
    c1, c2 = 1 - b1**count, 1 - b2**count
    divisor = (second / c2).sqrt() + group["eps"]
    u = first / c1 / divisor
    # The projection's error, times the largest slope of each result.
    errors = {"exp_avg": (1 - b1) * noise_in, "exp_avg_sq": 2 * (1 - b2) * grad.abs() * noise_in}
    slope = ((1 - b1) / c1 + u.abs() * math.sqrt((1 - b2) / c2)) / divisor
    error = up(slope * noise_in + reduction_error(rank) * u.abs(), basis.abs()).norm()

    stochastic, got = group["rounding"] == "stochastic", entry.get("master_weight", param)
    want = start * (1 - group["lr"] * group["weight_decay"]) - rate * up(u, basis)
    allowed = rate * error + arithmetic_error(start, want, relative)
    assert_stores(exact(got), want, format_of(got), f"{param.shape}", allowed, stochastic)
    assert new.keys() == errors.keys()
    for name, want in [("exp_avg", first), ("exp_avg_sq", second)]:
        assert new[name].shape == want.shape
        allowed = (errors[name] + relative * (want.abs() + abs(old.get(name, 0)))).norm()
        assert_stores(new[name], want, format_of(entry[name]), name, allowed, stochastic)
