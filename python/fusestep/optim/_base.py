"""The `torch.optim.Optimizer` that every class here derives from."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeVar, cast, overload

import torch

from fusestep._rule import Rule, shipped
from fusestep.optim import _checkpoint, _devices, _settings, _state
from fusestep.optim._engine import Engine, Entry, Layout
from fusestep.optim._settings import Group

Params = Iterable[torch.Tensor] | Iterable[Group] | Iterable[tuple[str, torch.Tensor]]
Closure = Callable[[], float]

_Method = TypeVar("_Method")


def _outside_dynamo(method: _Method) -> _Method:
    """`torch.compile` cannot trace into the runtime, and need not."""
    disable: Any = torch.compiler.disable
    return cast(_Method, disable(method))


class FusedOptimizer(torch.optim.Optimizer):
    """A subclass names a spec and gives its constructor a signature."""

    _spec: ClassVar[str | Rule]
    _engine: Engine | None = None

    def __init__(self, params: Params, settings: Group, common: Group) -> None:
        for name in common:
            if name not in _settings.COMMON_DEFAULTS | _settings.FIXED:
                raise TypeError(f"{type(self).__name__} got an unexpected keyword '{name}'")
        _settings.refuse_unsupported(common)
        storage = {k: common.get(k, default) for k, default in _settings.COMMON_DEFAULTS.items()}
        super().__init__(params, settings | storage | _checkpoint.stamp(self._rule))
        self._check([self.defaults | {"params": []}])
        self._engine = self._check(self.param_groups)

    @property
    def _rule(self) -> Rule:
        return shipped(self._spec) if isinstance(self._spec, str) else self._spec

    # What a subclass may change.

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

    def _current_engine(self) -> Engine:
        if self._engine is None or not self._engine.mirrors(self.param_groups):
            self._engine = Engine(self._rule, self.param_groups)
        self._configure(self._engine, self.param_groups)
        return self._engine

    def _refit(self, is_due: Callable[[Layout, Entry], bool]) -> None:
        """Bring existing state up to date ahead of the next step, which reports any error."""
        try:
            engine = self._current_engine()
        except (ValueError, NotImplementedError):
            return
        for index in engine.distinct:
            if entry := self.state.get(engine.slots[index].tensor):
                with contextlib.suppress(ValueError, NotImplementedError):
                    engine.bind_weight(index)
                    if is_due(engine.layout(index), entry):
                        self._provide(engine, index)

    @_outside_dynamo
    def _step(
        self, closure: Closure | None, copies: list[torch.Tensor] | None = None
    ) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        replaced: dict[torch.Tensor, Entry] = {}

        def provide(engine: Engine, index: int) -> Entry:
            tensor = engine.slots[index].tensor
            replaced[tensor] = dict(self.state.get(tensor, {}))
            return self._provide(engine, index)

        try:
            self._current_engine().step(self.state, provide, copies)
        except Exception:
            for tensor, entry in replaced.items():
                if entry:
                    self.state[tensor].clear()
                    self.state[tensor].update(entry)
                else:
                    self.state.pop(tensor, None)
            raise
        return loss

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
        if self._engine is None:
            return
        try:
            self._engine = self._check(self.param_groups)
        except Exception:
            self.param_groups.pop()
            raise

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups' settings, by reference as in `torch.optim`."""
        # An option set since the last step may need more state, and loading will expect it.
        self._refit(lambda layout, entry: not layout.keys() <= entry.keys())
        return super().state_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Copying or unpickling leaves paged state in ordinary memory.
        if any(group.get("is_paged") for group in self.param_groups):
            self._refit(lambda layout, _: any(need.paged for need in layout.values()))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a copy of a checkpoint. If it is refused, the optimizer stays as it was.

        State is converted if this optimizer was given a `state_format`, and otherwise keeps the
        checkpoint's.
        """
        loaded: dict[Any, Entry] = {}
        rates = [group.get("lr") for group in self.param_groups]

        # The base class would cast state to each weight's type, so the state goes round it: out
        # after the user's last hook before loading, and back before their first hook after.
        def take_out(_: torch.optim.Optimizer, checkpoint: dict[str, Any]) -> dict[str, Any]:
            if not {"state", "param_groups"} <= checkpoint.keys():
                raise ValueError(
                    f"expected the keys 'state' and 'param_groups', found {list(checkpoint)}"
                )
            if _checkpoint.is_foreign(checkpoint):
                checkpoint = self._upgrade(checkpoint)
            groups = _checkpoint.merge_groups(
                self._rule, self.param_groups, checkpoint["param_groups"]
            )
            loaded.update(_checkpoint.read_state(self._check(groups), groups, checkpoint))
            numbered = [group | {"params": list(range(len(group["params"])))} for group in groups]
            return {"state": {}, "param_groups": numbered}

        def put_back(_: torch.optim.Optimizer) -> None:
            self.state.update(loaded)
            # A rate on a GPU stays the same tensor, which a captured graph may read.
            for group, rate in zip(self.param_groups, rates, strict=True):
                if isinstance(rate, torch.Tensor) and _devices.active.gpu_of(rate) is not None:
                    group["lr"] = rate.fill_(float(group["lr"]))

        with (
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)
