"""The equations of Muon and MuonWithAdamW in f64, and those classes in the form of any other."""

import math

import torch

from fusestep.optim import Muon, MuonWithAdamW
from support.checks import arithmetic_error, assert_stores, reduction_error
from support.storage import decode_state, format_of, formats_of
from support.tensors import exact

COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class AnyShape(Muon):
    """The spec takes a vector as one row, and only the class refuses it."""

    def _require_matrices(self, group):
        pass


class Moonlight(MuonWithAdamW):
    """Takes one list. A group goes to AdamW if it has no matrix."""

    _require_matrices = AnyShape._require_matrices

    def __init__(self, params, **keywords):
        super().__init__(muon_params=params, **keywords)

    def _begin(self, group):
        group["use_muon"] = any(param.ndim > 1 for param in group["params"])
        super()._begin(group)


def newton_schulz(x, steps=5, coefficients=COEFFICIENTS):
    """The plain form, in the type of `x`."""
    if x.shape[-2] > x.shape[-1]:
        return newton_schulz(x.mT, steps, coefficients).mT
    a, b, c = coefficients
    for _ in range(steps):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def _reference(group, weight, grad, state, count):
    """The new weight and state, and what f32 arithmetic in the iteration may add to the weight."""
    lr = float(group["lr"])
    decayed = weight * (1 - lr * group.get("wd", group.get("weight_decay")))
    if not group.get("use_muon", True):
        b1, b2 = group["adamw_betas"]
        first = b1 * state.get("exp_avg", 0) + (1 - b1) * grad
        second = b2 * state.get("exp_avg_sq", 0) + (1 - b2) * grad**2
        rate = lr * math.sqrt(1 - b2**count) / (1 - b1**count)
        moved = decayed - rate * first / (second.sqrt() + group["adamw_eps"])
        return moved, {"exp_avg": first, "exp_avg_sq": second}, 0

    grad = grad.nan_to_num(0, 0, 0)
    momentum, is_moonlight = group["momentum"], "use_muon" in group
    fresh = grad if is_moonlight else (1 - momentum) * grad
    buffer = momentum * state.get("momentum_buffer", 0) + fresh
    x = fresh + momentum * buffer if group["nesterov"] else buffer
    if 0 < group["flatten_from"] <= x.ndim:
        x = x.flatten(1)
    x = torch.atleast_2d(x)
    norm = torch.linalg.matrix_norm(x, keepdim=True)
    x = x / (norm + 1e-7 if is_moonlight else norm.clamp(min=group["eps"]))
    coefficients = group.get("ns_coefficients", COEFFICIENTS)
    m, n = x.shape[-2:]
    rate = lr * {
        "original": math.sqrt(max(1, m / n)),
        "match_rms_adamw": 0.2 * math.sqrt(max(m, n)),
        "spectral_unclamped": math.sqrt(m / n),
    }[group.get("adjust_lr_fn", "match_rms_adamw") or "original"]  # fmt: skip
    moved = decayed - rate * newton_schulz(x, group["ns_steps"], coefficients).reshape(weight.shape)
    # Each matrix starts with a norm of 1. An iteration magnifies errors by at most its slope at
    # zero, so those of the first sums outweigh all later ones.
    error = reduction_error(x.numel()) * x.norm() * coefficients[0] ** group["ns_steps"]
    return moved, {"momentum_buffer": buffer}, rate * error


def check(group, param, entry, before, relative):
    start, _, old, _ = before
    weight, moments, error = _reference(group, *before)
    stochastic, got = group["rounding"] == "stochastic", entry.get("master_weight", param)
    allowed = error + arithmetic_error(start, weight, relative)
    assert_stores(exact(got), weight, format_of(got), f"{param.shape}", allowed, stochastic)
    assert formats_of(entry).keys() == moments.keys()
    for name, fmt in formats_of(entry).items():
        allowed = relative * (moments[name].abs() + abs(old.get(name, 0))).norm()
        assert_stores(decode_state(entry)[name], moments[name], fmt, name, allowed, stochastic)
