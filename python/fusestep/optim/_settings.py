"""Checks a parameter group's settings and hands them to the runtime."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import torch

from fusestep import _native
from fusestep._rule import Rule
from fusestep.optim import _devices, _tensors

Group = dict[str, Any]

STORAGE_DEFAULTS: Group = {"state_format": None, "min_8bit_size": 4096}
PLACEMENT_DEFAULTS: Group = {"is_paged": False, "offload": False}
COMMON_DEFAULTS = STORAGE_DEFAULTS | PLACEMENT_DEFAULTS

# Keywords that callers of other optimizers pass, each with the one value that holds here.
FIXED: Group = {
    "args": None,
    "differentiable": False,
    "in_backward": False,
    "master_weights": None,
    "max_grad_norm": None,
    "rounding": "nearest",
    "seed": None,
}


def refuse_unsupported(settings: Mapping[str, Any]) -> None:
    for name, only in FIXED.items():
        if settings.get(name, only) != only:
            raise NotImplementedError(f"{name}={settings[name]!r} is not supported")


def format_of(state_format: object, state: str) -> str | None:
    """What a `state_format` setting says about one state."""
    chosen = state_format.get(state) if isinstance(state_format, Mapping) else state_format
    return chosen if isinstance(chosen, str) else None


def snapshot(rule: Rule, group: Group) -> list[object]:
    """The settings that can change a kernel, in a form that later edits leave alone."""
    values = map(group.get, (*rule.options, *COMMON_DEFAULTS, *FIXED, "capturable"))
    return [dict(value) if isinstance(value, dict) else value for value in values]


def apply_variant(
    binder: _native.Binder, index: int, rule: Rule, group: Group, default_format: str
) -> None:
    refuse_unsupported(group)
    _refuse_capture_on_host(group)
    common = {name: value for name, value in COMMON_DEFAULTS.items() if name != "state_format"}
    for name, default in (rule.options | common).items():
        _native.set_option(binder, index, name, _as_integer(name, group.get(name, default)))

    _native.set_format(binder, index, None, default_format)
    chosen = group.get("state_format")
    for state, fmt in chosen.items() if isinstance(chosen, Mapping) else [(None, chosen)]:
        if fmt is None:
            continue
        if not isinstance(fmt, str):
            raise ValueError(f"state_format must be a name or a dict of names, found {chosen!r}")
        _native.set_format(binder, index, state, fmt)


def apply_hypers(binder: _native.Binder, index: int, rule: Rule, group: Group) -> None:
    for name, defaults in rule.hypers.items():
        given = group.get(name, defaults)
        if name == "lr" and isinstance(given, torch.Tensor) and _stays_on_gpu(given, group):
            _native.bind_hyper(binder, index, name, _tensors.describe(given, name, written=False))
            continue
        try:
            members = given if len(defaults) > 1 or given is defaults else [given]
            values = [_as_real(value) for value in members]
        except (TypeError, ValueError, RuntimeError) as error:
            wanted = f"{len(defaults)} numbers" if len(defaults) > 1 else "a number"
            raise ValueError(f"{name} must be {wanted}, found {given!r}") from error
        _native.set_hyper(binder, index, name, values or [math.nan])


def _stays_on_gpu(value: torch.Tensor, group: Group) -> bool:
    """Whether the group's kernels can read the tensor, so that the host need not wait for it."""
    gpu_of = _devices.active.gpu_of
    gpu = gpu_of(value)
    if gpu is None or group.get("offload") or value.dtype not in (torch.float32, torch.float64):
        return False
    return all(gpu_of(param) == gpu for param in group["params"])


def _refuse_capture_on_host(group: Group) -> None:
    if group.get("capturable") and (
        group.get("offload") or any(_devices.active.gpu_of(p) is None for p in group["params"])
    ):
        raise NotImplementedError("capturable=True needs weights and state on a GPU")


def _as_real(value: Any) -> float:
    """The runtime takes NaN for None, so a NaN that the user computed must not get there."""
    if value is None:
        return math.nan
    if isinstance(value, str) or math.isnan(real := float(value)):
        raise ValueError("not a number")
    return real


def _as_integer(name: str, value: Any) -> int:
    try:
        return min(operator.index(value), 2**63 - 1)
    except TypeError:
        if isinstance(value, float) and value.is_integer():
            return _as_integer(name, int(value))
        raise ValueError(f"{name} must be a bool or an integer, found {value!r}") from None
