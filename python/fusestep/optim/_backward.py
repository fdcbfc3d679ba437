"""What an optimizer does during a backward pass."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence, Set
from typing import TYPE_CHECKING

import torch

from fusestep import _keywords
from fusestep.optim import _autograd, _ranks, _shards, _stacks
from fusestep.optim._accumulation import Accumulator
from fusestep.optim._hooks import Hooks
from fusestep.optim._settings import Group

if TYPE_CHECKING:
    from fusestep.optim._base import FusedOptimizer
    from fusestep.optim._engine import Engine, Slot

_SECOND_GRADIENT = (
    "{label} was updated in backward, and has a second gradient {when}. To accumulate, run every "
    "backward pass but the last under `optimizer.hold_updates()`. For a layer that is shared "
    "between activation checkpoints, pass use_reentrant=False"
)
_SEVERAL_RANKS = (
    "{label} would be updated in backward by this rank's gradient alone, and replicas would "
    "diverge. Call `optimizer.register_ddp_hook(model)`, or pass in_backward=False; if the weight "
    'has no replicas, pass in_backward="local"'
)
_SCALER = (
    "a GradScaler cannot be combined with stepping in backward, which sees neither the scale nor "
    "an overflow in a later gradient; pass in_backward=False"
)

_NOTHING = contextlib.nullcontext()


class Backward:
    """Updates weights as their gradients complete, and keeps track of them until `step()`.

    Weights are known by their `id`.
    """

    def __init__(self, optimizer: FusedOptimizer) -> None:
        # The weights hold the hooks, and must not keep the optimizer alive through them.
        self._optimizer: FusedOptimizer = weakref.proxy(optimizer)
        # Autograd has a thread for each device.
        self._lock = threading.RLock()
        self._accumulator = Accumulator() if optimizer._owns_gradients else None
        self._hooks = Hooks(self._before if self._accumulator else None, self._after)
        self._followed: list[bool] = []
        self._averaged: set[int] = set()
        self._holds = 0
        self._scaled = False
        """The last step had a loss scale, so the next gradients will too."""

        self._updated: dict[int, Slot] = {}
        self._waiting: dict[int, torch.Tensor] = {}
        self._has_updated = False
        self._watched_pass: int | None = None

    def follow(self, groups: Sequence[Group]) -> None:
        """Hook the weights that the groups ask for."""
        self._followed = self._select(groups)
        self._hooks.cover(self._weights(groups))

    def catch_up(self, groups: Sequence[Group]) -> None:
        """Claim the gradients of weights that were put into the groups, and so had no hook."""
        for weight in self._weights(groups):
            if weight.grad is not None and weight not in self._hooks:
                self._waiting[id(weight)] = weight

    def renew(self) -> None:
        """Mend the hooks of swapped weights, and claim the gradients that those missed."""
        for weight in self._hooks.renew():
            if weight.grad is not None:
                self._waiting[id(weight)] = weight

    def refuse_if_begun(self, error: Exception) -> None:
        """Raises if part of this step has been taken already, and leaves all ready for the next."""
        if self._has_updated:
            self._optimizer._current_engine().finish()
            self.reset()
            raise error

    def attach(self, model: torch.nn.parallel.DistributedDataParallel) -> None:
        self._averaged |= _ranks.call_once_averaged(model, self._end_pass)

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1

    def reset(self) -> None:
        """The next gradients belong to a new step."""
        self._updated.clear()
        self._waiting.clear()
        self._has_updated = False

    def closing(
        self, groups: Sequence[Group], *, scaled: bool
    ) -> contextlib.AbstractContextManager[None]:
        """Surrounds the work of `step()`, which takes the gradients that are left."""
        if self._followed != self._select(groups):
            self.follow(groups)
        if self._has_updated or True in self._followed:
            return self._closing(groups, scaled=scaled)
        return _NOTHING

    @contextlib.contextmanager
    def _closing(self, groups: Sequence[Group], *, scaled: bool) -> Iterator[None]:
        self.renew()
        self._scaled = scaled
        if scaled:
            harm = "The weights have taken one step with scaled gradients"
            self.refuse_if_begun(RuntimeError(f"{_SCALER}. {harm}"))
        for slot in self._updated.values():
            if slot.tensor.grad is not None:
                raise RuntimeError(self._explain_second_gradient(slot))

        # Without a need for `step()`, it takes only gradients that a pass has left to it.
        strays = [] if self._optimizer._needs_step else self._find_strays(groups)
        for weight, _ in strays:
            weight.grad = None
        try:
            yield
            for weight in self._weights(groups):
                weight.grad = None
            self.reset()
        finally:
            for weight, gradient in strays:
                weight.grad = gradient

    def _is_held(self) -> bool:
        return self._holds > 0 or _stacks.accelerate_accumulates()

    def _select(self, groups: Sequence[Group]) -> list[bool]:
        return [bool(self._accumulator or group.get("in_backward")) for group in groups]

    def _weights(self, groups: Sequence[Group]) -> Iterator[torch.Tensor]:
        for group, followed in zip(groups, self._select(groups), strict=True):
            if followed:
                yield from group["params"]

    def _find_strays(self, groups: Sequence[Group]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        weights = self._weights(groups)
        return [(w, w.grad) for w in weights if w.grad is not None and id(w) not in self._waiting]

    def _explain_second_gradient(self, slot: Slot) -> str:
        when = "before step()" if self._optimizer._needs_step else "in the same pass"
        return _SECOND_GRADIENT.format(label=slot.label, when=when)

    # Autograd calls these.

    @_autograd.outside_dynamo
    def _before(self, weight: torch.Tensor) -> None:
        assert self._accumulator is not None
        with self._lock:
            if weight.grad is None:
                self._accumulator.restart(weight)
                return
            engine, index = self._optimizer._locate(weight)
            if index is not None and self._group(engine, index).get("rounding") == "stochastic":
                self._accumulator.set_aside(weight)

    @_autograd.outside_dynamo
    def _after(self, weight: torch.Tensor) -> None:
        with self._lock:
            engine, index = self._optimizer._locate(weight)
            if index is None:
                return
            group = self._group(engine, index)
            if self._accumulator:
                step = self._optimizer.state.get(weight, {}).get("step", 0)
                self._accumulator.add(weight, (_keywords.seed_of(group), index), step)
            if weight.grad is None or not group.get("in_backward"):
                return
            if id(weight) in self._updated:
                raise RuntimeError(self._explain_second_gradient(engine.slots[index]))
            self._waiting[id(weight)] = weight
            if self._is_held() or id(weight) in self._averaged:
                return
            self._update(engine, index)
            if not self._optimizer._needs_step:
                self._watch_pass()

    def _watch_pass(self) -> None:
        running = _autograd.current_pass()
        if running is None:
            self._end_pass()
        elif running != self._watched_pass:
            self._watched_pass = running
            _autograd.after_outermost_pass(self._end_pass)

    @_autograd.outside_dynamo
    def _end_pass(self, averaged: Set[int] = frozenset()) -> None:
        """Update the weights that were held, and those whose gradients are now `averaged`."""
        if self._is_held():
            return
        with self._lock:
            # Even a weight that only other ranks have used.
            for weight in self._weights(self._optimizer.param_groups) if averaged else ():
                if id(weight) in averaged:
                    self._waiting[id(weight)] = weight
            for key, weight in list(self._waiting.items()):
                if weight.grad is not None and (key in averaged or key not in self._averaged):
                    engine, index = self._optimizer._locate(weight)
                    if index is not None and self._group(engine, index).get("in_backward"):
                        self._update(engine, index)
            if not self._optimizer._needs_step:
                self._updated.clear()

    def _group(self, engine: Engine, index: int) -> Group:
        return self._optimizer.param_groups[engine.slots[index].group]

    def _update(self, engine: Engine, index: int) -> None:
        slot = engine.slots[index]
        key = id(slot.tensor)
        if key in self._updated:
            raise RuntimeError(self._explain_second_gradient(slot))
        if self._scaled:
            raise RuntimeError(f"{_SCALER}. If the scaler has gone, first call step() without it")
        is_local = self._group(engine, index)["in_backward"] == "local"
        # A DTensor's gradient stands for all the ranks of its mesh.
        spread = _shards.spread_of(slot.tensor)
        heard = spread.mesh.size() if spread else 1
        if not is_local and key not in self._averaged and _ranks.count() > heard:
            raise RuntimeError(_SEVERAL_RANKS.format(label=slot.label))
        self._optimizer._step_param(engine, index)
        slot.tensor.grad = None
        del self._waiting[key]
        self._updated[key] = slot
        self._has_updated = True
