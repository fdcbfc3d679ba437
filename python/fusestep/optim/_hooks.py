"""Autograd hooks on a changing set of weights, which go when their owner does."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from fusestep.optim import _autograd

Method = Callable[[torch.Tensor], None]

# Who has hooked each weight, oldest first; all by `id`. Only the newest is called, so that an
# optimizer that merely waits for the garbage collector takes no gradient from its successor.
_claims: dict[int, list[int]] = {}


class _Hooked(NamedTuple):
    weight: torch.Tensor
    handles: list[RemovableHandle]
    attributes: dict[str, Any]
    """The weight's `__dict__`, which `torch.utils.swap_tensors` exchanges with its contents."""


class Hooks:
    """Calls two methods with a weight, before and after its gradient is accumulated."""

    def __init__(self, before: Method | None, after: Method) -> None:
        self._before = before and weakref.WeakMethod(before)
        self._after = weakref.WeakMethod(after)
        self._hooked: dict[int, _Hooked] = {}
        weakref.finalize(self, _unhook_all, id(self), self._hooked)

    def __contains__(self, weight: torch.Tensor) -> bool:
        return id(weight) in self._hooked

    def cover(self, weights: Iterable[torch.Tensor]) -> None:
        """Hook these weights, and no others."""
        wanted = {id(w): w for w in weights if w.is_leaf and w.is_floating_point()}
        for key in self._hooked.keys() - wanted.keys():
            _unhook(id(self), self._hooked.pop(key))
        for key in wanted.keys() - self._hooked.keys():
            self._hooked[key] = self._register(wanted[key])
            _claims.setdefault(key, []).append(id(self))

    def renew(self) -> list[torch.Tensor]:
        """Hook again, and return, the weights whose hooks a swap has cut off."""
        swapped = [h for h in self._hooked.values() if vars(h.weight) is not h.attributes]
        for weight, handles, _ in swapped:
            for handle in handles:
                handle.remove()
            self._hooked[id(weight)] = self._register(weight)
        return [hooked.weight for hooked in swapped]

    def _register(self, weight: Any) -> _Hooked:
        # Torch will not hook a frozen weight, but keeps the hooks for when it thaws.
        trains = weight.requires_grad
        weight.requires_grad_(True)
        after = functools.partial(_call, self._after, id(self), self._hooked, id(weight))
        handles = [weight.register_post_accumulate_grad_hook(after)]
        if self._before:
            before = functools.partial(_call, self._before, id(self), self._hooked, id(weight))
            torch.utils.hooks.unserializable_hook(before)  # type: ignore[no-untyped-call]
            handles.append(weight.register_hook(before))
        _autograd.connect_hooks(weight)
        weight.requires_grad_(trains)
        return _Hooked(weight, handles, vars(weight))


def _call(
    method: Callable[[], Method | None], owner: int, hooked: dict[int, _Hooked], key: int, _: object
) -> None:
    if _claims.get(key, [])[-1:] == [owner] and (living := method()):
        living(hooked[key].weight)


def _unhook(owner: int, hooked: _Hooked) -> None:
    for handle in hooked.handles:
        handle.remove()
    key = id(hooked.weight)
    _claims[key].remove(owner)
    if not _claims[key]:
        del _claims[key]


def _unhook_all(owner: int, hooked: dict[int, _Hooked]) -> None:
    while hooked:
        _unhook(owner, hooked.popitem()[1])
