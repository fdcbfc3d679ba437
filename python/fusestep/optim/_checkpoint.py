"""Checks a `state_dict` against an optimizer, and makes the groups and state to load from it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fusestep._rule import Rule
from fusestep.optim import _group_state, _state
from fusestep.optim._engine import Engine, Entry
from fusestep.optim._settings import PLACEMENT_DEFAULTS, STORAGE_DEFAULTS, Group

VERSION = 1


def stamp(rule: Rule) -> Group:
    """Kept in each group, since distributed checkpointing drops other top-level keys."""
    return {"fusestep_rule": rule.name, "fusestep_version": VERSION}


def is_foreign(checkpoint: Mapping[str, Any]) -> bool:
    return all("fusestep_rule" not in group for group in checkpoint["param_groups"])


def kept_settings(group: Group) -> list[str]:
    """What a checkpoint leaves alone: where and when the step runs, and any chosen storage."""
    kept = ["capturable", "in_backward", *PLACEMENT_DEFAULTS]
    if group.get("state_format") is not None:
        kept += STORAGE_DEFAULTS
    if group.get("master_weights") is not None:
        kept.append("master_weights")
    return kept


def merge_groups(
    rule: Rule,
    groups: Sequence[Group],
    saved: Sequence[Group],
    kept: Callable[[Group], Iterable[str]],
) -> list[Group]:
    """The saved settings and group state over the present ones, except for those `kept`."""
    if len(saved) != len(groups):
        raise ValueError(
            f"the checkpoint has {len(saved)} parameter group(s), and the optimizer {len(groups)}"
        )
    merged = []
    for number, (group, other) in enumerate(zip(groups, saved, strict=True)):
        _check_group(rule, number, group, other)
        own = {name: group[name] for name in ("params", *kept(group)) if name in group}
        merged.append(group | copy.deepcopy(other) | own | _group_state.read(rule, number, other))
    return merged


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


def read_state(
    engine: Engine, groups: Sequence[Group], checkpoint: Mapping[str, Any]
) -> dict[Any, Entry]:
    """Copies of the saved state, by parameter, in the formats that `groups` ask for."""
    saved_groups = checkpoint["param_groups"]
    keys = [key for group in saved_groups for key in group["params"]]
    known = set(keys)
    state = {k: copy.deepcopy(v) for k, v in checkpoint["state"].items() if k not in known}
    for index, (slot, key) in enumerate(zip(engine.slots, keys, strict=True)):
        entry = checkpoint["state"].get(key)
        if not entry or slot.tensor in state:
            continue
        engine.bind_weight(index)
        saved, wanted = saved_groups[slot.group], groups[slot.group]
        same_options = all(saved.get(name) == wanted.get(name) for name in engine.rule.options)
        _check_keys(engine, index, entry, windows=same_options)
        formats = saved.get("state_format"), wanted.get("state_format")
        state[slot.tensor] = _state.load(engine, index, entry, formats)
    return state


def _check_keys(engine: Engine, index: int, entry: Entry, *, windows: bool) -> None:
    """Scales are left to the format, and planes to the options, which may be new."""
    rule, layout = engine.rule, engine.layout(index)
    names = ["step", *(state.name for state in rule.states)]
    for state in rule.states:
        if state.window and windows:
            names += _state.buffers_of(rule, state, layout)
    for name in names:
        if name in layout and entry.get(name) is None:
            raise ValueError(
                f"{engine.slots[index].label}: the state '{name}' is missing; "
                f"the checkpoint has {list(entry)}"
            )
