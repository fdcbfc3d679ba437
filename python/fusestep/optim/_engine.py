"""A runtime optimizer that mirrors a list of parameter groups.

The tensors in Python are the only state, so an engine can be thrown away and made anew.
"""

import contextlib
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from fusestep import _native
from fusestep._rule import Rule
from fusestep.optim import _devices, _settings, _shards, _tensors
from fusestep.optim._collectives import Collectives
from fusestep.optim._group_state import GroupBindings
from fusestep.optim._settings import Group
from fusestep.optim._tensors import Layout

Entry = dict[str, Any]

_Result = TypeVar("_Result")

_BUFFER_NAMES = {"param": "the weight", "grad": "the gradient", "copy": "the copy"}
_BUMPS_LISTS = torch.__version__ >= "2.5"


class Slot(NamedTuple):
    """A parameter's place in the groups."""

    tensor: torch.Tensor
    group: int
    position: int
    name: str | None

    @property
    def label(self) -> str:
        if self.name is not None:
            return f"parameter '{self.name}'"
        return f"parameter {self.position} of group {self.group}"


class Holdings(NamedTuple):
    """Where a step finds its state."""

    groups: Sequence[Group]
    state: MutableMapping[torch.Tensor, Entry]
    provide: Callable[["Engine", int], Entry]
    """Makes or converts the state of the slot with this index, if it does not fit."""


class LossScale(NamedTuple):
    """What a `GradScaler` tells a step."""

    scale: torch.Tensor | None = None
    overflow: torch.Tensor | None = None


UNSCALED = LossScale()


class Engine:
    def __init__(self, rule: Rule, groups: Sequence[Group]) -> None:
        self.rule = rule
        self.slots: list[Slot] = []
        self._binder = _native.create(rule.handle, _devices.active.plain_types)
        self._members = [list(group["params"]) for group in groups]
        self._settings = [_settings.Applied(self._binder, i, rule) for i in range(len(groups))]
        self._indices: dict[int, int] = {}
        self._groups = GroupBindings(self._binder, rule)
        self._loss_scale = UNSCALED
        self._spreads: dict[int, _shards.Spread] = {}
        self._collectives = Collectives()
        _native.lend_collectives(self._binder, self._collectives)
        self.unfinished = False
        """Whether `step_param` has left work to its group."""

        # For the call in progress.
        self._holdings: Holdings | None = None
        self._stepping: Sequence[int] = ()
        self._replaced: dict[torch.Tensor, Entry] = {}

        for number, members in enumerate(self._members):
            _native.add_group(self._binder)
            names = groups[number].get("param_names", ())
            for position, tensor in enumerate(members):
                name = str(names[position]) if len(names) == len(members) else None
                # A tied weight is listed twice, and updated once.
                first = self._indices.setdefault(id(tensor), len(self.slots)) == len(self.slots)
                _native.add_param(self._binder, number, tensor if first else None, name)
                self.slots.append(Slot(tensor, number, position, name))

    @property
    def distinct(self) -> list[int]:
        """The slots, less those that repeat a tied weight."""
        return list(self._indices.values())

    @property
    def grad_norm(self) -> torch.Tensor | None:
        return self._groups.grad_norm

    def find(self, tensor: torch.Tensor, groups: Sequence[Group]) -> int | None:
        """A weight's slot, if it is still in that place in `groups`. Takes constant time."""
        with contextlib.suppress(LookupError):
            index = self._indices[id(tensor)]
            slot = self.slots[index]
            if groups[slot.group]["params"][slot.position] is tensor:
                return index
        return None

    def mirrors(self, groups: Sequence[Group]) -> bool:
        return len(groups) == len(self._members) and all(
            _native.are_identical(group["params"], members)
            for group, members in zip(groups, self._members, strict=True)
        )

    def configure(self, index: int, settings: Group, default_format: str) -> None:
        """Take one group's present settings."""
        try:
            self._settings[index].update(settings, default_format)
        except ValueError as error:
            raise ValueError(f"group {index}: {error}") from None

    def prepare(self) -> None:
        """Compile, and check the rule's requirements.

        A weight that cannot be stepped is no error yet: it may move, or never get a gradient.
        """
        for index in self.distinct:
            weight = self.slots[index].tensor
            if weight.dtype in _tensors.FLOAT_FORMATS and not _tensors.obstacle(weight):
                self.bind_weight(index)
        _native.prepare(self._binder)

    def bind_weight(self, index: int) -> None:
        _native.bind_weight(self._binder, index, self)

    def layout(self, index: int) -> Layout:
        """The state that a parameter needs, once its weight is bound."""
        layout = _tensors.read_layout(_native.layout(self._binder, index))
        if spread := self._spreads.get(index):
            for number, (name, need) in enumerate(layout.items()):
                shape, cuts = _native.whole_state(self._binder, index, number)
                # What a tensor has only one of is the same on every rank.
                if not (shape or need.per_element):
                    continue
                try:
                    layout[name] = need._replace(shape=shape, spread=spread.of_state(shape, cuts))
                except NotImplementedError as error:
                    what = f"{self.slots[index].label}: the state '{name}'"
                    raise NotImplementedError(f"{what} {error}") from None
        return layout

    def slice(self, index: int) -> None:
        """Give a plain weight the blocks that a DTensor's part would have."""
        _native.set_shard(self._binder, index, tuple(self.slots[index].tensor.shape), (), (0,))

    def step(
        self,
        holdings: Holdings,
        copies: list[torch.Tensor] | None = None,
        loss_scale: LossScale = UNSCALED,
    ) -> None:
        """Update every weight that has a gradient, and then the groups."""
        entries = holdings.state if isinstance(holdings.state, dict) else dict(holdings.state)
        groups = range(len(holdings.groups))
        written = self._attempt(holdings, groups, loss_scale, _native.step, self, entries, copies)
        self.unfinished = False
        _wrote(written)

    def step_param(self, index: int, holdings: Holdings) -> None:
        """Update one weight. What its group does as a whole waits for `step` or `finish`."""
        slot = self.slots[index]
        entry = holdings.state.get(slot.tensor)
        self._attempt(holdings, [slot.group], UNSCALED, _native.step_param, index, self, entry)
        self.unfinished = bool(self.rule.group_states)
        _wrote([slot.tensor])

    def finish(self) -> None:
        """Do any work that `step_param` has left, before this engine is thrown away."""
        if self.unfinished:
            _native.finish(self._binder)
            self.unfinished = False
            _wrote([])

    def _attempt(
        self,
        holdings: Holdings,
        groups: Sequence[int],
        loss_scale: LossScale,
        step: Callable[..., _Result],
        *arguments: object,
    ) -> _Result:
        """Take a native step. If that is refused, any state that it made is taken back."""
        if self._holdings is not None:
            raise RuntimeError("this optimizer is already stepping, on another thread")
        self._holdings, self._stepping = holdings, groups
        try:
            if loss_scale is not self._loss_scale:
                self._set_loss_scale(loss_scale)
            return step(self._binder, *arguments, torch.get_num_threads())
        except Exception:
            for tensor, entry in self._replaced.items():
                if entry:
                    holdings.state[tensor].clear()
                    holdings.state[tensor].update(entry)
                else:
                    holdings.state.pop(tensor, None)
            raise
        finally:
            self._holdings = None
            self._replaced.clear()

    def _set_loss_scale(self, loss_scale: LossScale) -> None:
        scale, overflow = (
            None if tensor is None else _tensors.describe(tensor, "the loss scale", written=False)
            for tensor in loss_scale
        )
        _native.set_loss_scale(self._binder, scale, overflow)
        self._loss_scale = loss_scale

    # The native code calls these.

    def stream(self, gpu: int) -> int:
        return _devices.active.stream(gpu)

    def describe(self, index: int, buffer: str, tensor: object) -> _tensors.Description:
        what = _BUFFER_NAMES.get(buffer, f"the state '{buffer}'")
        what = f"{self.slots[index].label}: {what}"
        spread = _shards.spread_of(tensor)
        if spread != self._spreads.get(index) and isinstance(tensor, torch.Tensor):
            try:
                tensor = self._respread(index, buffer, tensor, spread)
            except (ValueError, NotImplementedError) as error:
                raise type(error)(f"{what} {error}") from None
        return _tensors.describe(tensor, what, written=buffer != "grad")

    def _respread(
        self, index: int, buffer: str, tensor: torch.Tensor, spread: _shards.Spread | None
    ) -> torch.Tensor:
        """For a tensor that is not spread over ranks as the weight was known to be."""
        known = self._spreads.get(index)
        if buffer == "param" and spread:
            cuts = [
                (axis, self._collectives.team(spread.mesh.get_group(dim)), *spread.place(dim))
                for axis, dim in spread.cuts()
            ]
            _native.set_shard(self._binder, index, spread.shape, sum(cuts, ()), spread.peers())
            self._spreads[index] = spread
        elif buffer == "grad" and spread and known:
            # As in torch's optimizers, a partial sum is completed.
            return _shards.part_of(tensor, known)
        elif buffer in _BUFFER_NAMES or (spread and not (known and known.may_hold(spread))):
            plain = "a plain tensor"
            raise ValueError(f"is {spread or plain}, and the weight {known or plain}")
        return tensor

    def provide(self, index: int) -> Entry:
        assert self._holdings is not None
        tensor = self.slots[index].tensor
        self._replaced[tensor] = dict(self._holdings.state.get(tensor, {}))
        return self._holdings.provide(self, index)

    def bind_groups(self) -> None:
        assert self._holdings is not None
        may_skip = self._loss_scale.overflow is not None
        self._groups.bind(self._holdings.groups, self._stepping, may_skip=may_skip)


def _wrote(tensors: list[torch.Tensor]) -> None:
    """Follows each step, and lets autograd notice that what it saved has changed."""
    if tensors and _BUMPS_LISTS:
        torch.autograd.graph.increment_version(tensors)
    else:
        for tensor in tensors:
            torch.autograd.graph.increment_version(tensor)
    _devices.active.stepped()
