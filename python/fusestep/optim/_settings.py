"""Checks a parameter group's settings and hands them to the runtime."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from fusestep import _keywords, _native
from fusestep._rule import Rule
from fusestep.optim import _devices, _tensors

Group = dict[str, Any]

STORAGE_DEFAULTS: Group = {"state_format": None, "min_8bit_size": 4096}
PLACEMENT_DEFAULTS: Group = {"is_paged": False, "offload": False}
STEP_DEFAULTS: Group = {
    "rounding": "nearest",
    "seed": None,
    "master_weights": None,
    "max_grad_norm": None,
    "in_backward": False,
    "flatten_from": 0,
}
COMMON_DEFAULTS = STORAGE_DEFAULTS | PLACEMENT_DEFAULTS | STEP_DEFAULTS

# Keywords that callers of other optimizers pass, each with the one value that holds here.
FIXED: Group = {"args": None, "differentiable": False}

_VARIANT = (*(name for name in COMMON_DEFAULTS if name != "max_grad_norm"), *FIXED, "capturable")


def refuse_unsupported(settings: Mapping[str, Any]) -> None:
    for name, only in FIXED.items():
        if settings.get(name, only) != only:
            raise NotImplementedError(f"{name}={settings[name]!r} is not supported")


def format_of(state_format: object, state: str) -> str | None:
    """What a `state_format` setting says about one state."""
    chosen = state_format.get(state) if isinstance(state_format, Mapping) else state_format
    return chosen if isinstance(chosen, str) else None


class Applied:
    """One group's settings in the runtime. Most steps change few of them, or none."""

    def __init__(self, binder: _native.Binder, index: int, rule: Rule) -> None:
        self._binder, self._index, self._rule = binder, index, rule
        self._variant_names = (*rule.options, *_VARIANT)
        self._variant: list[object] | None = None
        self._defaults = rule.hypers | {"max_grad_norm": (None,)}
        self._hypers: dict[str, object] = {}
        """The objects last applied, if they cannot have changed since."""

    def update(self, group: Group, default_format: str) -> None:
        clips = group.get("max_grad_norm") is not None
        variant = [*map(group.get, self._variant_names), default_format, clips]
        if variant != self._variant:
            self._variant = None
            _apply_variant(self._binder, self._index, self._rule, group, default_format)
            self._variant = [dict(v) if isinstance(v, Mapping) else v for v in variant]
        for name, defaults in self._defaults.items():
            given = group.get(name, defaults)
            if given is not self._hypers.get(name, self):
                self._hypers.pop(name, None)
                _apply_hyper(self._binder, self._index, group, name, defaults)
                if _is_constant(given):
                    self._hypers[name] = given


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, int | float)


def _apply_variant(
    binder: _native.Binder, index: int, rule: Rule, group: Group, default_format: str
) -> None:
    """The settings that can change a kernel."""
    refuse_unsupported(group)
    _refuse_capture_on_host(group)
    group = rule.options | COMMON_DEFAULTS | group
    if _keywords.choose(group, "in_backward") and group["max_grad_norm"] is not None:
        raise ValueError(
            "max_grad_norm needs every gradient before the first update, so it cannot be combined "
            "with stepping in backward; pass max_grad_norm=None or in_backward=False"
        )
    integers = (*rule.options, *PLACEMENT_DEFAULTS, "min_8bit_size", "flatten_from")
    _keywords.set_options(binder, index, group, integers)
    _native.set_format(binder, index, None, default_format)
    _keywords.set_formats(binder, index, group.get("state_format"))


def _apply_hyper(
    binder: _native.Binder, index: int, group: Group, name: str, defaults: tuple[object, ...]
) -> None:
    given = group.get(name, defaults)
    if name == "lr" and isinstance(given, torch.Tensor) and _stays_on_gpu(given, group):
        _native.bind_hyper(binder, index, name, _tensors.describe(given, name, written=False))
    else:
        _keywords.set_hyper(binder, index, name, given, defaults)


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
