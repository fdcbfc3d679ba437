"""Sums 16-bit gradients over backward passes with stochastic rounding.

Autograd rounds each sum to nearest, which loses every term below half a unit in the last place.
"""

import functools
import hashlib

import torch

from fusestep._rule import shipped
from fusestep.optim import _autograd, _devices, _shards, _tensors
from fusestep.optim._engine import Engine, Holdings


class Accumulator:
    """Takes the sum out of `weight.grad` just before autograd would add to it."""

    def __init__(self) -> None:
        self._sums: dict[int, torch.Tensor] = {}
        self._terms: dict[int, int] = {}
        # One engine serves every weight, through a tensor that is pointed at each sum in turn.
        self._window = torch.empty(0, device="cpu")
        self._engine = Engine(shipped("common/accumulate"), [{"params": [self._window]}])

    def restart(self, weight: torch.Tensor) -> None:
        """The next gradient is a sum's first term. A pass that failed may have left an old sum."""
        self._sums.pop(id(weight), None)
        self._terms.pop(id(weight), None)

    def set_aside(self, weight: torch.Tensor) -> None:
        total = weight.grad
        if total is None or not _is_narrow(total) or torch.is_grad_enabled():
            return
        self._sums[id(weight)], weight.grad = total, None
        # `torch.autograd.grad` gets this far too, but accumulates nothing.
        _autograd.after_pass(functools.partial(self._put_back, weight))

    def _put_back(self, weight: torch.Tensor) -> None:
        if (total := self._sums.pop(id(weight), None)) is not None:
            weight.grad = total

    def add(self, weight: torch.Tensor, stream: tuple[int, int], step: object) -> None:
        """Follows autograd. `stream` and the weight's step count choose the random bits."""
        term, total = weight.grad, self._sums.get(id(weight))
        self._put_back(weight)
        if total is None or term is None:
            return
        if _tensors.obstacle(term) or _shards.spread_of(term) != _shards.spread_of(total):
            total.add_(term)
            return
        count = self._terms[id(weight)] = self._terms.get(id(weight), 0) + 1
        digest = hashlib.blake2b(repr((*stream, count)).encode(), digest_size=7).digest()
        group = {"rounding": "stochastic", "seed": int.from_bytes(digest, "little")}
        devices = _devices.active
        part = _shards.local(total)
        entry = {"step": devices.empty((), torch.int64, devices.gpu_of(part))}
        entry["step"].copy_(torch.as_tensor(step))
        window = self._window
        window.data = part
        window.grad = _shards.local(term)
        try:
            self._engine.configure(0, group, "f32")
            self._engine.step(Holdings([group], {window: entry}, lambda *_: entry))
        finally:
            window.grad = None
            window.data = part.new_empty(0)
        torch.autograd.graph.increment_version(total)


def _is_narrow(tensor: torch.Tensor) -> bool:
    is_16_bit = tensor.dtype in (torch.bfloat16, torch.float16)
    return is_16_bit and not tensor.requires_grad and not _tensors.obstacle(tensor)
