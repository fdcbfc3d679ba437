"""Sorts a model's weights into parameter groups."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from fusestep.optim._base import Params
from fusestep.optim._settings import Group

Names = Mapping[torch.Tensor, Sequence[str]]
"""A tied weight has several."""

_Key = TypeVar("_Key", bool, tuple[bool, bool])


def names_in(model: torch.nn.Module) -> Names:
    names: dict[torch.Tensor, list[str]] = defaultdict(list)
    for name, weight in model.named_parameters(remove_duplicate=False):
        names[weight].append(name)
    return dict(names)


def is_expert(weight: torch.Tensor) -> bool:
    mesh = getattr(weight, "device_mesh", None)
    return mesh is not None and "efsdp" in (mesh.mesh_dim_names or ())


def find_undecayed(
    model: torch.nn.Module, modules: Iterable[str] | None, parts: Iterable[str] | None
) -> set[torch.Tensor]:
    """The weights in submodules of these classes, or with one of these parts in their names."""
    modules, parts = _as_words("no_decay_modules", modules), _as_words("no_decay_params", parts)
    for part in parts:
        if part != part.lower():
            warnings.warn(
                f"no_decay_params is compared with names in lower case, so '{part}' matches none",
                stacklevel=3,
            )
    by_class = {
        weight
        for module in model.modules()
        if module is not model and type(module).__name__ in modules
        for weight in module.parameters()
    }
    return by_class | {
        weight
        for name, weight in model.named_parameters(remove_duplicate=False)
        if any(part in name.lower() for part in parts)
    }


def _as_words(keyword: str, given: Iterable[str] | None) -> list[str]:
    words = [] if given is None else list(given)
    if isinstance(given, str) or not all(isinstance(word, str) for word in words):
        raise TypeError(f"{keyword} must be a list of strings, found {given!r}")
    return words


def as_groups(params: Params) -> list[Group]:
    """Copies of the groups, each with a list of tensors, and with any names in `param_names`."""
    if isinstance(params, torch.Tensor | Mapping):
        raise TypeError(f"expected a list of tensors or groups, found a {type(params).__name__}")
    items: list[Any] = list(params)
    if not all(isinstance(item, dict) for item in items):
        items = [{"params": items}]
    return [_as_group(number, group) for number, group in enumerate(items)]


def _as_group(number: int, group: Group) -> Group:
    if "params" not in group:
        raise ValueError(f"group {number} has no 'params', only {list(group)}")
    given = group["params"]
    if isinstance(given, set):
        raise TypeError(f"group {number} has its parameters in a set, whose order varies")
    items: list[Any] = [given] if isinstance(given, torch.Tensor) else list(given)
    if items and all(isinstance(item, tuple) for item in items):
        group = group | {"param_names": [name for name, _ in items]}
        items = [weight for _, weight in items]
    for item in items:
        if not isinstance(item, torch.Tensor):
            raise TypeError(f"group {number} holds a {type(item).__name__}; expected tensors")
    return group | {"params": items}


def split(group: Group, key: Callable[[torch.Tensor], _Key]) -> dict[_Key, Group]:
    """A group for each value of `key`, in their order, and with the other settings of `group`."""
    positions: dict[_Key, list[int]] = defaultdict(list)
    for position, weight in enumerate(group["params"]):
        positions[key(weight)].append(position)
    lists = group.keys() & {"params", "param_names"}
    return {
        value: group | {name: [group[name][i] for i in positions[value]] for name in lists}
        for value in sorted(positions)
    }


def split_for_muon(group: Group, names: Names) -> dict[bool, Group]:
    """By whether Muon steps them. A group that has `use_muon` has settled that."""
    given = dict(zip(group["params"], group.get("param_names", ()), strict=False))

    def takes_muon(weight: torch.Tensor) -> bool:
        name = " ".join([*names.get(weight, ()), given.get(weight, "")])
        is_hidden_matrix = weight.ndim == 2 and "embed" not in name and "lm_head" not in name
        return bool(group.get("use_muon", is_hidden_matrix))

    return split(group, takes_muon)
