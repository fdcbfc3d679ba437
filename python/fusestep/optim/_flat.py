"""Reads the flat `state_dict` of `torch.distributed.checkpoint`.

Torch's own reader takes only the keys that the live optimizer has, and a group's settings from its
first weight. So it could change no format, and would merge groups in silence.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch

from fusestep.optim import _grouping
from fusestep.optim._base import FusedOptimizer
from fusestep.optim._settings import Group


def unflatten(
    flat: Mapping[str, Any], model: torch.nn.Module, optimizer: FusedOptimizer
) -> dict[str, Any]:
    """The nested form of what `flat` has for the optimizer's weights."""
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

    template = get_optimizer_state_dict(model, optimizer)
    groups = cast(list[Group], template["param_groups"])
    aliases = _grouping.names_in(model)
    # A tied weight may have been saved under any of its names.
    names = {
        alias: name
        for group, live in zip(groups, optimizer.param_groups, strict=True)
        for name, weight in zip(group["params"], live["params"], strict=True)
        for alias in (name, *aliases[weight])
    }
    settings, state = (_collect(flat, section, names) for section in ("param_groups", "state"))
    shared = sorted({*optimizer.defaults, *optimizer._rule.group_states})
    groups = [_read_group(group, settings, shared) for group in groups]
    # Torch checks for missing state only if there is some.
    if template["state"] and not state:
        raise ValueError("the checkpoint has no state for its weights")
    return {"state": state, "param_groups": groups}


def _collect(
    flat: Mapping[str, Any], section: str, names: Mapping[str, str]
) -> dict[str, dict[str, Any]]:
    """By weight, all under "section.name.". Further dots stand for dicts within dicts."""
    found: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        head, *parts = key.split(".")
        for end in range(1, len(parts)) if head == section else ():
            if name := names.get(".".join(parts[:end])):
                entry = found.setdefault(name, {})
                for part in parts[end:-1]:
                    entry = entry.setdefault(part, {})
                entry[parts[-1]] = value
                break
    return found


def _read_group(group: Group, settings: Mapping[str, Group], shared: Sequence[str]) -> Group:
    """Its weights must agree on the `shared` keys."""
    names = group["params"]
    if not names:
        return group
    if absent := [name for name in names if name not in settings]:
        raise ValueError(f"the checkpoint lacks 'param_groups.{absent[0]}'")
    first = settings[names[0]]
    for key in (key for key in shared if any(key in settings[name] for name in names)):
        for name in names:
            if key not in settings[name]:
                raise ValueError(f"the checkpoint lacks 'param_groups.{name}.{key}'")
            if not _are_equal(first[key], settings[name][key]):
                raise ValueError(
                    f"'{names[0]}' and '{name}' are in one group, but the checkpoint gives them "
                    f"{key}={first[key]!r} and {key}={settings[name][key]!r}"
                )
    return {key: value for key, value in first.items() if key != "param_names"} | {"params": names}


def _are_equal(a: object, b: object) -> bool:
    """Two NaNs are, too."""
    if a is b:
        return True
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and torch.allclose(a, b.to(a), 0, 0, equal_nan=True)
    return bool(a == b or (a != a and b != b))
