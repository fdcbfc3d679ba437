"""Checks a `state_dict` against an optimizer, and makes the groups and state to load from it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from fusestep._rule import Rule
from fusestep.optim import _foreign, _group_state, _resharding, _state, _templates
from fusestep.optim._engine import Engine, Entry
from fusestep.optim._settings import PLACEMENT_DEFAULTS, STORAGE_DEFAULTS, Group
from fusestep.optim._tensors import Layout

if TYPE_CHECKING:
    from fusestep.optim._base import FusedOptimizer

VERSION = 1

# These have values only in a `state_dict`. A flattened load takes just a live group's keys.
_GRAD_NORM, _STEPPED = "fusestep_grad_norm", "fusestep_stepped"
_UNSAVED: Group = dict.fromkeys((_GRAD_NORM, _STEPPED))


class Loaded(NamedTuple):
    groups: list[Group]
    state: dict[Any, Entry]
    grad_norm: torch.Tensor | None


def stamp(rule: Rule) -> Group:
    """Kept in each group, since distributed checkpointing drops other top-level keys."""
    return {"fusestep_rule": rule.name, "fusestep_version": VERSION} | _UNSAVED


def record(optimizer: FusedOptimizer) -> Group:
    """What each group of a `state_dict` says about the optimizer as a whole."""
    norm = optimizer.grad_norm
    entries = [entry for entry in optimizer.state.values() if isinstance(entry, dict)]
    stepped = any(e.get("step") for e in entries) or not all(map(_templates.is_blank, entries))
    return {_GRAD_NORM: None if norm is None else float(norm), _STEPPED: stepped}


def kept_settings(group: Group) -> list[str]:
    """What a checkpoint leaves alone: where and when the step runs, and any chosen storage."""
    kept = ["capturable", "in_backward", *PLACEMENT_DEFAULTS]
    if group.get("state_format") is not None:
        kept += STORAGE_DEFAULTS
    if group.get("master_weights") is not None:
        kept.append("master_weights")
    return kept


def read(optimizer: FusedOptimizer, checkpoint: dict[str, Any]) -> Loaded:
    """What the optimizer would hold after loading. This leaves it as it is."""
    rule, present = optimizer._rule, optimizer.param_groups
    _check_outline(rule, present, checkpoint)
    foreign = all("fusestep_rule" not in group for group in checkpoint["param_groups"])
    if foreign:
        checkpoint = _foreign.translate(Engine(rule, present), present, checkpoint)
        checkpoint = optimizer._upgrade(checkpoint)
    elif not optimizer._original_counts_steps and (uncounted := _find_uncounted(checkpoint)):
        checkpoint = optimizer._upgrade(checkpoint | {"state": checkpoint["state"] | uncounted})
    groups = []
    for number, (group, saved) in enumerate(zip(present, checkpoint["param_groups"], strict=True)):
        implied = {} if foreign else _implied_by_adam(rule, group)
        merged = _merge(group, implied | saved, optimizer._kept_on_load(group, saved))
        groups.append(merged | _group_state.read(rule, number, saved))
    state = _read_state(optimizer, groups, checkpoint, foreign=foreign)
    return Loaded(groups, state, _read_grad_norm(checkpoint["param_groups"]))


def _find_uncounted(checkpoint: Mapping[str, Any]) -> dict[Any, Entry]:
    """What another library's distributed checkpoint has put into a new template, with no count."""
    groups = [group for group in checkpoint["param_groups"] if group.get(_STEPPED) is False]
    entries = {key: checkpoint["state"].get(key, {}) for group in groups for key in group["params"]}
    return {
        key: {name: value for name, value in entry.items() if name != "step"}
        for key, entry in entries.items()
        if not entry.get("step") and not _templates.is_blank(entry)
    }


def _implied_by_adam(rule: Rule, group: Group) -> Group:
    """Adam's classes differ in the options that they offer. One that lacks any has its default."""
    if rule.name not in _foreign.ADAM_RULES:
        return {}
    return {name: value for name, value in rule.options.items() if name in group}


def _merge(group: Group, saved: Group, kept: Iterable[str]) -> Group:
    own = {name: group[name] for name in ("params", *kept) if name in group}
    return group | copy.deepcopy(saved) | own | _UNSAVED


def _read_grad_norm(saved: Sequence[Group]) -> torch.Tensor | None:
    if (norm := saved[0].get(_GRAD_NORM)) is None:
        return None
    if not isinstance(norm, float):
        raise ValueError(f"the checkpoint's '{_GRAD_NORM}' is {norm!r}; expected a number")
    return torch.tensor(norm, dtype=torch.float64, device="cpu")


def _check_outline(rule: Rule, groups: Sequence[Group], checkpoint: Mapping[str, Any]) -> None:
    if not {"state", "param_groups"} <= checkpoint.keys():
        raise ValueError(f"expected the keys 'state' and 'param_groups', found {list(checkpoint)}")
    state, saved = checkpoint["state"], checkpoint["param_groups"]
    _expect("'state'", state, dict)
    _expect("'param_groups'", saved, list, tuple)
    if len(saved) != len(groups):
        raise ValueError(
            f"the checkpoint has {len(saved)} parameter group(s), and the optimizer {len(groups)}"
        )
    for number, (group, other) in enumerate(zip(groups, saved, strict=True)):
        _expect(f"group {number}", other, dict)
        _expect(f"'params' of group {number}", other.get("params"), list, tuple)
        _check_group(rule, number, group, other)
        for position, key in enumerate(other["params"]):
            _expect(f"state of parameter {position} of group {number}", state.get(key, {}), dict)


def _expect(what: str, value: object, *types: type) -> None:
    if not isinstance(value, types):
        found = "missing" if value is None else f"a {type(value).__name__}"
        raise ValueError(f"the checkpoint's {what} is {found}; expected a {types[0].__name__}")


def _check_group(rule: Rule, number: int, group: Group, saved: Group) -> None:
    version = saved.get("fusestep_version", VERSION)
    if version != VERSION:
        raise ValueError(
            f"the checkpoint has format version {version}; this fusestep reads version {VERSION}"
        )
    if saved.get("fusestep_rule", rule.name) != rule.name:
        raise ValueError(
            f"group {number} of the checkpoint is of the rule '{saved['fusestep_rule']}', "
            f"and the optimizer's is '{rule.name}'"
        )
    if len(saved["params"]) != len(group["params"]):
        raise ValueError(
            f"group {number} has {len(saved['params'])} parameter(s) in the checkpoint, "
            f"and {len(group['params'])} in the optimizer"
        )


def _read_state(
    optimizer: FusedOptimizer, groups: list[Group], checkpoint: Mapping[str, Any], *, foreign: bool
) -> dict[Any, Entry]:
    """The saved state, by parameter, in the formats that `groups` ask for."""
    rule, saved_groups = optimizer._rule, checkpoint["param_groups"]
    engine, live_groups = optimizer._check(groups), optimizer.param_groups
    keys = [key for group in saved_groups for key in group["params"]]
    known = set(keys)
    state = {k: copy.deepcopy(v) for k, v in checkpoint["state"].items() if k not in known}
    for index, (slot, key) in enumerate(zip(engine.slots, keys, strict=True)):
        labelled = checkpoint["state"].get(key, {})
        entry = _templates.unlabelled(labelled)
        # Accelerate reloads a new optimizer's state, and then replaces the weights.
        is_blank = _templates.is_blank(entry) and _resharding.is_in_place(entry, slot.tensor)
        if is_blank or slot.tensor in state:
            continue
        engine.bind_weight(index)
        saved, wanted, layout = saved_groups[slot.group], groups[slot.group], engine.layout(index)
        try:
            if foreign:
                _refuse_strangers(rule, entry)
            else:
                if saved.get(_STEPPED) is False:
                    _templates.refuse_codes(rule, entry)
                default = optimizer._default_format(saved)
                # The class that saved may have had another, unless a setting decides it.
                is_plain = default not in rule.quantized_formats
                if is_plain and default == optimizer._default_format(live_groups[slot.group]):
                    default = "auto"
                _templates.refuse_casts(rule, entry, saved, default, layout)
            # Other options may call for other planes, and other settings for a new master.
            windows = all(saved.get(name) == wanted.get(name) for name in rule.options)
            masters = saved.get("master_weights") == wanted.get("master_weights")
            masters &= not _templates.had_no_master(labelled)
            entry = _resharding.adapt(rule, entry, layout, slot.tensor.shape, windows=windows)
            _check_keys(rule, layout, entry, windows=windows, masters=masters)
        except ValueError as error:
            raise ValueError(f"{slot.label}: {error}") from None
        formats = saved.get("state_format"), wanted.get("state_format")
        # A distributed checkpoint is loaded in place, and a copy would double the memory.
        live = optimizer.state.get(slot.tensor, {})
        if formats[0] == formats[1] and _is_view(entry, live):
            state[slot.tensor] = _state.fit(engine, index, entry, formats[1])
        else:
            state[slot.tensor] = _state.load(engine, index, entry, formats)
    return state


def _is_view(entry: Entry, live: Entry) -> bool:
    return all(value is live.get(name) for name, value in entry.items())


def _refuse_strangers(rule: Rule, entry: Entry) -> None:
    """Another library does not name its rule, but state that this one lacks gives it away."""
    names = {name for state in rule.states for name in _state.buffers_of(rule, state, entry)}
    for name, value in entry.items():
        if name != "step" and name not in names and torch.is_tensor(value):
            raise ValueError(
                f"the checkpoint has the state '{name}', which the rule '{rule.name}' has not"
            )


def _check_keys(rule: Rule, layout: Layout, entry: Entry, *, windows: bool, masters: bool) -> None:
    """Scales are left to the format."""
    names = ["step", *(state.name for state in rule.states)]
    for state in rule.states:
        if state.window and windows:
            names += _state.buffers_of(rule, state, layout)
    if masters:
        names += _state.MASTERS
    for name in names:
        if name in layout and entry.get(name) is None:
            raise ValueError(f"the state '{name}' is missing; the checkpoint has {list(entry)}")
