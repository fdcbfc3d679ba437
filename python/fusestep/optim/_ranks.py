"""Stepping in backward among several ranks."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.futures import Future

from fusestep.optim import _autograd


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


_Listener = Callable[[set[int]], None]

# A model takes only one hook, which serves every optimizer.
_listeners: weakref.WeakKeyDictionary[torch.nn.Module, list[weakref.WeakMethod[_Listener]]]
_listeners = weakref.WeakKeyDictionary()


def call_once_averaged(
    model: torch.nn.parallel.DistributedDataParallel, method: _Listener
) -> set[int]:
    """Call `method`, while its object lives, in each pass in which `model` averages gradients.

    It is given the `id` of each weight that the model averages, as is the caller.
    """
    if not isinstance(model, torch.nn.parallel.DistributedDataParallel):
        raise TypeError(f"expected a DistributedDataParallel, found a {type(model).__name__}")
    weights = {
        id(weight)
        for name, weight in model.module.named_parameters()
        if weight.requires_grad and name not in model.parameters_to_ignore
    }
    if model not in _listeners:
        _listeners[model] = _hook(model, weights)
    if (reference := weakref.WeakMethod(method)) not in _listeners[model]:
        _listeners[model].append(reference)
    return weights


def _hook(
    model: torch.nn.parallel.DistributedDataParallel, weights: set[int]
) -> list[weakref.WeakMethod[_Listener]]:
    """Returns an empty list, of those whom the hook is to call."""
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    listeners: list[weakref.WeakMethod[_Listener]] = []

    def notify() -> None:
        for reference in listeners:
            if living := reference():
                living(weights)

    # The model refuses any other annotation of the bucket than its own class.
    def average(group: Any, bucket: dist.GradBucket) -> Future[torch.Tensor]:  # type: ignore[name-defined]
        # A bucket does not tell a zero gradient from a weight that no rank has used. The model
        # does, in `weight.grad`, as the pass ends. A rank that has joined early runs no pass.
        if bucket.is_last() and _autograd.current_pass() is not None:
            _autograd.after_outermost_pass(notify)
        return allreduce_hook(group, bucket)

    model.register_comm_hook(model.process_group, average)
    return listeners
