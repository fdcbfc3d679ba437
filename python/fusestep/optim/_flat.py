"""Reads the flat `state_dict` of `torch.distributed.checkpoint`.

Torch's own reader takes only the keys that the live optimizer has, and a group's settings from its
first weight. So it could change no format, and would merge groups in silence.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import torch

from fusestep.optim._settings import Group


def unflatten(flat: Mapping[str, Any], groups: Sequence[Group]) -> dict[str, Any]:
    """The nested form of what `flat` has for these groups, whose "params" are names."""
    names = {name for group in groups for name in group["params"]}
    settings = _collect(flat, "param_groups", names)
    return {
        "state": _collect(flat, "state", names),
        "param_groups": [_read_group(group, settings) for group in groups],
    }


def _collect(flat: Mapping[str, Any], section: str, names: Set[str]) -> dict[str, dict[str, Any]]:
    """By weight, all under "section.name.". Further dots stand for dicts within dicts."""
    found: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        head, *parts = key.split(".")
        for end in range(1, len(parts)) if head == section else ():
            if (name := ".".join(parts[:end])) in names:
                entry = found.setdefault(name, {})
                for part in parts[end:-1]:
                    entry = entry.setdefault(part, {})
                entry[parts[-1]] = value
                break
    return found


def _read_group(group: Group, settings: Mapping[str, Group]) -> Group:
    if not group["params"]:
        return group
    if absent := [name for name in group["params"] if name not in settings]:
        raise ValueError(f"the checkpoint lacks 'param_groups.{absent[0]}'")
    first, *others = group["params"]
    for other in others:
        for key in sorted((settings[first].keys() | settings[other]) - {"param_names"}):
            for name in (first, other):
                if key not in settings[name]:
                    raise ValueError(f"the checkpoint lacks 'param_groups.{name}.{key}'")
            ours, theirs = settings[first][key], settings[other][key]
            if not _are_equal(ours, theirs):
                raise ValueError(
                    f"'{first}' and '{other}' are in one group, but the checkpoint gives them "
                    f"{key}={ours!r} and {key}={theirs!r}"
                )
    return settings[first] | {key: group[key] for key in ("params", "param_names") if key in group}


def _are_equal(a: object, b: object) -> bool:
    if a is b:
        return True
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and torch.allclose(a, b.to(a), 0, 0, equal_nan=True)
    # Two NaNs are alike too.
    return bool(a == b or (a != a and b != b))
