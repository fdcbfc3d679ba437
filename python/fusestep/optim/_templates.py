"""Makes a `state_dict` a safe template for `torch.distributed.checkpoint` to load into.

That package reads only the keys that a template has, and casts what it reads to the template's
types. Where there is no state it makes some by a step of zero gradients, which would count.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from fusestep._rule import Rule
from fusestep.optim import _ranks, _shards, _state, _tensors
from fusestep.optim._engine import Entry
from fusestep.optim._settings import Group, format_of
from fusestep.optim._tensors import Layout

_LABEL = "fusestep_holds"
_WITHHELD = "nothing yet, so load through get_optimizer_state_dict"


class StateMap(defaultdict[torch.Tensor, Any]):
    """`optimizer.state`. Torch takes its step unless this is true, so asking fills it in."""

    _fill: weakref.WeakMethod[Callable[[], None]] | None = None

    @classmethod
    def of(cls, entries: dict[torch.Tensor, Any], fill: Callable[[], None]) -> StateMap:
        state = cls(dict, entries)
        state._fill = weakref.WeakMethod(fill)
        return state

    def __bool__(self) -> bool:
        if self._fill is None or (fill := self._fill()) is None:
            return len(self) > 0
        fill()
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return defaultdict, (dict,), None, None, iter(self.items())


def is_withheld(weight: torch.Tensor, group: Group) -> bool:
    """Whether `state_dict` leaves out state that does not exist yet.

    Accelerate copies a new optimizer's `state_dict` to the GPU, before it shards any weight.
    """
    may_be_sharded = _ranks.count() > 1 and not _shards.is_distributed(weight)
    return bool(may_be_sharded or group.get("offload") or group.get("is_paged"))


def labelled(
    rule: Rule, weight: torch.Tensor, entry: Entry, needs: Layout, group: Group, default_format: str
) -> Entry:
    """With a key that spells out the entry's rule and formats, and whose value means nothing.

    A checkpoint of another kind lacks that key, so torch refuses it before writing anything.
    """
    parts = [name for name in _state.MASTERS if name in needs]
    is_large = weight.numel() >= group.get("min_8bit_size", 0)
    for state in rule.states:
        if state.extent == "element" and state.name in needs:
            named = format_of(group.get("state_format"), state.name) or default_format
            found = _tensors.FLOAT_FORMATS.get(needs[state.name].dtype, named)
            # Sharding may keep state from being quantized, and must not change the label.
            if named in rule.quantized_formats and is_large and not state.precise:
                found = named
            parts.append(f"{state.name}={found}")
    held = ",".join([rule.name, *sorted(parts)]) if entry else _WITHHELD
    return entry | {f"{_LABEL}({held})": torch.zeros((), dtype=torch.uint8, device="cpu")}


def unlabelled(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if not _is_label(key)}


def had_no_master(entry: Entry) -> bool:
    """Whether a labelled entry was saved without one, and has not merely lost it."""
    labels = "".join(filter(_is_label, entry))
    return bool(labels) and not any(f",{name}" in labels for name in _state.MASTERS)


def _is_label(key: object) -> bool:
    return isinstance(key, str) and key.startswith(_LABEL)


def is_blank(entry: Entry) -> bool:
    """Whether this rank's part is all zeros, and so says no more than no entry does."""

    def is_zero(value: object) -> bool:
        if isinstance(value, torch.Tensor):
            return not _tensors.obstacle(value) and not _shards.local(value).any()
        return isinstance(value, int) and value == 0

    return is_zero(entry.get("step", 0)) and all(map(is_zero, entry.values()))


def refuse_casts(
    rule: Rule, entry: Entry, saved: Group, default_format: str, needs: Layout
) -> None:
    """Catches what a partial or broadcast load, which passes over labels, has cast."""
    for state in rule.states:
        values, need = entry.get(state.name), needs.get(state.name)
        if state.extent != "element" or state.precise or need is None:
            continue
        if not isinstance(values, torch.Tensor) or _tensors.obstacle(values):
            continue
        named = format_of(saved.get("state_format"), state.name) or default_format
        found = _tensors.FLOAT_FORMATS.get(values.dtype)
        if (format_ := rule.quantized_formats.get(named)) and found is None:
            # With no scales at all, the error is better made by whoever misses them.
            scales = _state.buffers_of(rule, state, entry).keys() - {state.name}
            is_cast = bool(scales) and not scales >= {f"{state.name}_{s}" for s in format_.scales}
        elif format_:
            # Small tensors are rightly f32.
            is_large = values.numel() >= saved.get("min_8bit_size", 0)
            is_cast = is_large and _are_codes(_shards.local(values))
        elif found is None:
            is_cast = values.dtype == torch.uint8
        else:
            is_cast = found not in ("f32", named) and need.dtype != values.dtype
            is_cast &= named in _tensors.FLOAT_FORMATS.values()
        if is_cast:
            raise ValueError(
                f"the state '{state.name}' was saved with state_format="
                f"{saved.get('state_format')!r}, and has been read as another format; "
                "load it into an optimizer with that setting"
            )


def refuse_codes(rule: Rule, entry: Entry) -> None:
    """For stepped state among the groups of a new template: another library's, loaded in part."""
    for state in rule.states:
        if getattr(entry.get(state.name), "dtype", None) == torch.uint8:
            raise ValueError(
                f"the state '{state.name}' comes from another library, and has been cast to "
                "codes; load it with state_format='f32', and then change the groups' state_format"
            )


def _are_codes(values: torch.Tensor) -> bool:
    if not values.numel():
        return False
    return bool(values.min() >= 0 and 1 < values.max() <= 256 and not values.frac().any())
