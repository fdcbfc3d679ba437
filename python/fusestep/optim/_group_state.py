"""State that a group holds as a whole: one f64 for each name, kept in the group's own dict.

It is there from the start, because distributed checkpointing loads only the keys that it finds.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch

from fusestep import _native
from fusestep._rule import Rule
from fusestep.optim import _devices, _tensors
from fusestep.optim._settings import Group


def fresh(rule: Rule) -> Group:
    return {name: _scalar(0.0, None) for name in rule.group_states}


def read(rule: Rule, number: int, saved: Group) -> Group:
    """Copies of a checkpoint's."""
    return {name: _scalar(float(_check(number, name, saved)), None) for name in rule.group_states}


def _scalar(value: float, gpu: int | None) -> torch.Tensor:
    return _devices.active.empty((), torch.float64, gpu).fill_(value)


def _check(number: int, name: str, group: Group) -> torch.Tensor | float:
    value = group.get(name)
    if isinstance(value, torch.Tensor):
        if value.ndim == 0 and value.is_floating_point() and not _tensors.obstacle(value):
            return value
    elif isinstance(value, int | float):
        return value
    found = "missing" if value is None else repr(value)
    raise ValueError(f"group {number}: the state '{name}' is {found}; expected one number")


class GroupBindings:
    """Points the runtime at the groups' state, and at a place for the gradients' norm."""

    def __init__(self, binder: _native.Binder, rule: Rule) -> None:
        self._binder = binder
        self._rule = rule
        self._bound: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        """Keeps alive whatever the runtime points at."""
        self.grad_norm: torch.Tensor | None = None

    def bind(self, groups: Sequence[Group], numbers: Iterable[int], *, may_skip: bool) -> None:
        """Follows the binding of the weights, which decide where each group is stepped.

        A step that is skipped for an overflow writes no norm, and leaves it NaN.
        """
        # Each step has its own, so that a caller may keep it without waiting for the value.
        norms: dict[int | None, torch.Tensor] = {}
        clips = False
        for number in numbers:
            group = groups[number]
            clips |= group.get("max_grad_norm") is not None
            if not (self._rule.group_states or clips or number in self._bound):
                continue
            tensors = {}
            layout = _tensors.read_layout(_native.group_layout(self._binder, number))
            for name, need in layout.items():
                if name in self._rule.group_states:
                    tensors[name] = group[name] = _settle(_check(number, name, group), need.gpu)
                elif name == "grad_norm":
                    if need.gpu not in norms:
                        norms[need.gpu] = _scalar(math.nan if may_skip else 0.0, need.gpu)
                    tensors[name] = norms[need.gpu]
            self._replace(number, tensors)
        if clips:
            self.grad_norm = next(iter(norms.values())) if norms else _scalar(0.0, None)
        else:
            self.grad_norm = None

    def _replace(self, number: int, tensors: dict[str, torch.Tensor]) -> None:
        bound = self._bound[number]
        for name in bound.keys() - tensors.keys():
            _native.bind_group(self._binder, number, name, None)
            del bound[name]
        for name, tensor in tensors.items():
            what = f"group {number}: the state '{name}'"
            description = _tensors.describe(tensor, what, written=True)
            _native.bind_group(self._binder, number, name, description)
            bound[name] = tensor


def _settle(value: torch.Tensor | float, gpu: int | None) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return _scalar(value, gpu)
    if value.dtype == torch.float64 and _devices.active.gpu_of(value) == gpu:
        return value
    return _devices.active.place(value.double(), gpu)
