"""A runtime optimizer that mirrors a list of parameter groups.

The tensors in Python are the only state, so an engine can be thrown away and made anew.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from fusestep import _native
from fusestep._rule import Rule
from fusestep.optim import _devices, _settings, _tensors
from fusestep.optim._settings import Group

Entry = dict[str, Any]
Layout = dict[str, _tensors.Need]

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


class Engine:
    def __init__(self, rule: Rule, groups: Sequence[Group]) -> None:
        self.rule = rule
        self.slots: list[Slot] = []
        self._binder = _native.create(rule.handle, _devices.active.plain_types)
        self._members = [list(group["params"]) for group in groups]
        self._variants: list[object] = [None] * len(groups)
        self.distinct: list[int] = []
        """The slots, less those that repeat a tied weight."""
        self._provide: Callable[[Engine, int], Entry] | None = None

        seen: set[int] = set()
        for number, members in enumerate(self._members):
            _native.add_group(self._binder)
            names = groups[number].get("param_names", ())
            for position, tensor in enumerate(members):
                name = str(names[position]) if len(names) == len(members) else None
                # A tied weight is listed twice, and updated once.
                first = id(tensor) not in seen
                seen.add(id(tensor))
                if first:
                    self.distinct.append(len(self.slots))
                _native.add_param(self._binder, number, tensor if first else None, name)
                self.slots.append(Slot(tensor, number, position, name))

    def mirrors(self, groups: Sequence[Group]) -> bool:
        return len(groups) == len(self._members) and all(
            _native.are_identical(group["params"], members)
            for group, members in zip(groups, self._members, strict=True)
        )

    def configure(self, index: int, settings: Group, default_format: str) -> None:
        """Take one group's present settings."""
        variant = (default_format, _settings.snapshot(self.rule, settings))
        try:
            if variant != self._variants[index]:
                self._variants[index] = None
                _settings.apply_variant(self._binder, index, self.rule, settings, default_format)
                self._variants[index] = variant
            _settings.apply_hypers(self._binder, index, self.rule, settings)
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
        return {
            name: _tensors.Need(_tensors.DTYPES[dtype], shape, None if gpu < 0 else gpu, paged != 0)
            for name, dtype, shape, gpu, paged in _native.layout(self._binder, index)
        }

    def step(
        self,
        state: Mapping[torch.Tensor, Entry],
        provide: Callable[["Engine", int], Entry],
        copies: list[torch.Tensor] | None = None,
    ) -> None:
        """Step. `provide(self, index)` is called for state that is missing or does not fit."""
        if self._provide is not None:
            raise RuntimeError("this optimizer is already stepping, on another thread")
        self._provide = provide
        try:
            entries = state if isinstance(state, dict) else dict(state)
            written = _native.step(self._binder, self, entries, copies, torch.get_num_threads())
        finally:
            self._provide = None
        _bump_versions(written)
        _devices.active.stepped()

    # The native code calls these.

    def stream(self, gpu: int) -> int:
        return _devices.active.stream(gpu)

    def describe(self, index: int, buffer: str, tensor: object) -> _tensors.Description:
        what = _BUFFER_NAMES.get(buffer, f"the state '{buffer}'")
        label = self.slots[index].label
        return _tensors.describe(tensor, f"{label}: {what}", written=buffer != "grad")

    def provide(self, index: int) -> Entry:
        assert self._provide is not None
        return self._provide(self, index)


def _bump_versions(tensors: list[torch.Tensor]) -> None:
    """Let autograd notice that what it saved has changed."""
    if _BUMPS_LISTS:
        torch.autograd.graph.increment_version(tensors)
    else:
        for tensor in tensors:
            torch.autograd.graph.increment_version(tensor)
