"""The `torch.optim.Optimizer` that every class here derives from."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, overload

import torch

from fusestep._errors import suggest
from fusestep._rule import Rule, shipped
from fusestep.optim import (
    _checkpoint,
    _devices,
    _export,
    _group_state,
    _scaling,
    _settings,
    _state,
    _templates,
)
from fusestep.optim._autograd import outside_dynamo
from fusestep.optim._backward import Backward
from fusestep.optim._engine import UNSCALED, Engine, Entry, Holdings
from fusestep.optim._settings import Group
from fusestep.optim._stacks import Originals
from fusestep.optim._tensors import Layout

Params = Iterable[torch.Tensor] | Iterable[Group] | Iterable[tuple[str, torch.Tensor]]
Closure = Callable[[], float]

_REFUSALS = (ValueError, NotImplementedError)
_COPIES_IN_BACKWARD = (
    "fp16_param_groups is written as the weights are updated, and they have been already, in "
    "backward; pass in_backward=False"
)


def _is_stale(layout: Layout, entry: Entry) -> bool:
    return any(getattr(entry.get(name), "dtype", None) != n.dtype for name, n in layout.items())


class FusedOptimizer(torch.optim.Optimizer):
    """A subclass names a spec and gives its constructor a signature."""

    _spec: ClassVar[str | Rule]
    _needs_step: ClassVar[bool] = True
    """If not, each backward pass is a whole step."""
    _owns_gradients: ClassVar[bool] = False
    """If so, it does the accumulating of 16-bit gradients, and releases all that it has used."""
    _original_counts_steps: ClassVar[bool] = True
    """The class that it stands in for keeps a count in each weight's state."""
    _step_supports_amp_scaling = True

    _engine: Engine | None = None
    _constructing = False
    _overflow: torch.Tensor | None = None

    grad_norm: torch.Tensor | None = None
    """With `max_grad_norm`, the norm that the last step found, before clipping."""

    def __init__(self, params: Params, settings: Group, common: Group) -> None:
        for name in common:
            if name not in _settings.COMMON_DEFAULTS | _settings.FIXED:
                known = [*inspect.signature(type(self)).parameters, *_settings.COMMON_DEFAULTS]
                hint = suggest(name, known)
                raise TypeError(f"{type(self).__name__} got an unexpected keyword '{name}'{hint}")
        _settings.refuse_unsupported(common)
        storage = {k: common.get(k, default) for k, default in _settings.COMMON_DEFAULTS.items()}
        self._constructing = True
        super().__init__(params, settings | storage | _checkpoint.stamp(self._rule))
        del self._constructing
        self._originals = Originals(self.param_groups)
        self.state = _templates.StateMap.of(self.state, self._fill)
        self._check([self.defaults | {"params": []}])
        self._adopt(self._check(self.param_groups))

    @property
    def _rule(self) -> Rule:
        return shipped(self._spec) if isinstance(self._spec, str) else self._spec

    @functools.cached_property
    def _backward(self) -> Backward:
        return Backward(self)

    # What a subclass may change.

    def _begin(self, group: Group) -> None:
        """Complete a new group."""
        if "optim_bits" in group.keys() - self.defaults:
            raise ValueError("optim_bits is for the whole optimizer; give a group a state_format")
        group.update(_group_state.fresh(self._rule))

    def _kept_on_load(self, group: Group, saved: Group) -> Iterable[str]:
        return _checkpoint.kept_settings(group)

    def _translate(self, group: Group) -> Group:
        """The group in the spec's terms."""
        return group

    def _default_format(self, group: Group) -> str:
        return "f32"

    def _provide(self, engine: Engine, index: int) -> Entry:
        """Make or convert a parameter's state, to suit its group's settings."""
        slot = engine.slots[index]
        state_format = self.param_groups[slot.group].get("state_format")
        fitted = _state.fit(engine, index, self.state.get(slot.tensor, {}), state_format)
        entry: Entry = self.state.setdefault(slot.tensor, {})
        entry.clear()
        entry.update(fitted)
        return entry

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """Another library's checkpoint, with whatever that leaves out."""
        return checkpoint

    # The engine.

    def _configure(self, engine: Engine, groups: Sequence[Group]) -> None:
        for index, group in enumerate(groups):
            engine.configure(index, self._translate(group), self._default_format(group))

    def _check(self, groups: Sequence[Group]) -> Engine:
        engine = Engine(self._rule, groups)
        self._configure(engine, groups)
        engine.prepare()
        return engine

    def _adopt(self, engine: Engine) -> Engine:
        if self._engine is not None:
            self._engine.finish()
        self._engine = engine
        self._backward.follow(self.param_groups)
        return engine

    def _current_engine(self) -> Engine:
        engine = self._engine
        if engine is None or not engine.mirrors(self.param_groups):
            groups = list(map(self._translate, self.param_groups))
            self._originals.check(type(self).__name__, self._rule, groups)
            self._backward.catch_up(self.param_groups)
            engine = self._adopt(Engine(self._rule, self.param_groups))
        self._configure(engine, self.param_groups)
        return engine

    def _locate(self, weight: torch.Tensor) -> tuple[Engine, int | None]:
        """A weight's slot, if it has one. Takes constant time unless the groups have changed."""
        engine = self._engine
        if engine is None or engine.find(weight, self.param_groups) is None:
            engine = self._current_engine()
        return engine, engine.find(weight, self.param_groups)

    def _bound_slots(self) -> Iterator[tuple[Engine, int, Layout]]:
        """Those whose layout is known. What is wrong with the others, the next step reports."""
        try:
            engine = self._current_engine()
        except _REFUSALS:
            return
        for index in engine.distinct:
            weight = engine.slots[index].tensor
            if weight.requires_grad or self.state.get(weight):
                try:
                    engine.bind_weight(index)
                    layout = engine.layout(index)
                except _REFUSALS:
                    continue
                yield engine, index, layout

    def _refit(self, is_due: Callable[[Layout, Entry], bool], *, fill: bool = False) -> None:
        """Bring existing state up to date ahead of the next step, or with `fill` all state."""
        for engine, index, layout in self._bound_slots():
            entry = self.state.get(engine.slots[index].tensor, {})
            if (entry or fill) and is_due(layout, entry):
                with contextlib.suppress(*_REFUSALS):
                    self._provide(engine, index)

    def _refit_stale(self) -> None:
        """A setting changed since the last step may need other state, which loading expects."""
        self._refit(_is_stale)

    def _fill(self) -> None:
        self._refit(_is_stale, fill=True)

    def _complete(self, checkpoint: dict[str, Any]) -> None:
        """Adds to torch's `state_dict`. The state that it makes is not the optimizer's."""
        state, groups = checkpoint["state"], checkpoint["param_groups"]
        for engine, index, layout in self._bound_slots():
            slot = engine.slots[index]
            key, group = groups[slot.group]["params"][slot.position], self.param_groups[slot.group]
            entry = state.get(key) or {}
            if not entry and not _templates.is_withheld(slot.tensor, group):
                entry = _state.fit(engine, index, {}, group.get("state_format"))
            default = self._default_format(group)
            state[key] = _templates.labelled(self._rule, slot.tensor, entry, layout, group, default)
        record = _checkpoint.record(self)
        for group in groups:
            group.update(record)

    def _holdings(self) -> Holdings:
        return Holdings(self.param_groups, self.state, self._provide)

    def _step_param(self, engine: Engine, index: int) -> None:
        slot = engine.slots[index]
        group = self.param_groups[slot.group] | {"params": [slot.tensor]}
        engine.configure(slot.group, self._translate(group), self._default_format(group))
        engine.step_param(index, self._holdings())

    @outside_dynamo
    def _step(
        self, closure: Closure | None, copies: list[torch.Tensor] | None = None
    ) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if copies is not None:
            self._backward.refuse_if_begun(NotImplementedError(_COPIES_IN_BACKWARD))
        try:
            loss_scale = _scaling.attached_to(self)
            engine = self._current_engine()
            with self._backward.closing(self.param_groups, scaled=loss_scale is not UNSCALED):
                engine.step(self._holdings(), copies, loss_scale)
        except Exception:
            _scaling.detach_from(self)
            raise
        self._overflow, self.grad_norm = loss_scale.overflow, engine.grad_norm
        return loss

    # Beyond torch.optim.

    @property
    def step_skipped(self) -> bool:
        """Whether a `GradScaler` made the last step change nothing. This waits for a GPU."""
        return self._overflow is not None and bool(self._overflow)

    def hold_updates(self) -> contextlib.AbstractContextManager[None]:
        """A context in which gradients only accumulate, in spite of `in_backward`.

        The first backward pass after it, or else `step()`, uses their sum.
        """
        return self._backward.hold()

    def register_ddp_hook(self, model: torch.nn.parallel.DistributedDataParallel) -> None:
        """Make `in_backward` wait until `model` has averaged the gradients over its ranks.

        This takes the place of the model's communication hook.
        """
        self._backward.attach(model)

    def export_to(self, target: torch.optim.Optimizer) -> None:
        """Load this run into an optimizer of `torch.optim` or bitsandbytes, to continue there.

        It gets the settings, and a copy of the state in its own format.
        """
        _export.export(self, target)

    # The interface of torch.optim.

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Closure) -> float: ...
    def step(self, closure: Closure | None = None) -> float | None:
        """Update every parameter that has a gradient, after calling `closure` if there is one."""
        return self._step(closure)

    def add_param_group(self, param_group: Group) -> None:
        """Add a group. If its settings are refused, the optimizer stays as it was."""
        super().add_param_group(param_group)
        try:
            self._begin(self.param_groups[-1])
            if not self._constructing:
                self._adopt(self._check(self.param_groups))
        except Exception:
            self.param_groups.pop()
            raise

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradients."""
        super().zero_grad(set_to_none)
        self._backward.renew()
        if not self._needs_step:
            self._backward.reset()

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups' settings, by reference as in `torch.optim`.

        A weight that needs a gradient and has not been stepped is given its state at step 0.
        """
        if self._engine is not None and self._engine.unfinished:
            warnings.warn(
                "weights have been updated in backward, and their groups wait for step(); a run "
                "that resumes from this state will miss that part of the step",
                stacklevel=2,
            )
        self._refit_stale()
        with self.register_state_dict_post_hook(FusedOptimizer._complete, prepend=True):  # type: ignore[arg-type]
            return super().state_dict()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"grad_norm": self.grad_norm}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_originals" not in vars(self):
            self._originals = Originals(self.param_groups)
        self.state = _templates.StateMap.of(self.state, self._fill)
        self._backward.follow(self.param_groups)
        # Copying or unpickling leaves paged state in ordinary memory.
        if any(group.get("is_paged") for group in self.param_groups):
            self._refit(lambda layout, _: any(need.paged for need in layout.values()))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a copy of a checkpoint. If it is refused, the optimizer stays as it was.

        It may also be one of `torch.optim`, bitsandbytes or DeepSpeed. State is converted to this
        optimizer's format, but one with no `state_format` takes that of a fusestep checkpoint.
        """
        pending: list[_checkpoint.Loaded] = []
        rates = [group.get("lr") for group in self.param_groups]

        # The base class would cast state to each weight's type, so the state goes round it: out
        # after the user's last hook before loading, and back before their first hook after.
        def take_out(_: torch.optim.Optimizer, checkpoint: dict[str, Any]) -> dict[str, Any]:
            pending.append(_checkpoint.read(self, checkpoint))
            groups = [g | {"params": list(range(len(g["params"])))} for g in pending[0].groups]
            return {"state": {}, "param_groups": groups}

        def put_back(_: torch.optim.Optimizer) -> None:
            self.state.update(pending[0].state)
            self.grad_norm, self._overflow = pending[0].grad_norm, None
            # A step that began in backward belongs to the state that has gone.
            self._engine = None
            self._backward.reset()
            # A rate on a GPU stays the same tensor, which a captured graph may read.
            for group, rate in zip(self.param_groups, rates, strict=True):
                if isinstance(rate, torch.Tensor) and _devices.active.gpu_of(rate) is not None:
                    group["lr"] = rate.fill_(float(group["lr"]))

        with (
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)
