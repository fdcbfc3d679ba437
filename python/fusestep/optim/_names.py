"""Finds and builds a class of this package by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch

import fusestep.optim
from fusestep.optim import _grouping
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._bitsandbytes import AdamW8bit
from fusestep.optim._muon import MuonWithAdamW

# MuonWithAdamW's words for what other classes take.
_MOONLIGHT_KEYS = {"weight_decay": "wd", "betas": "adamw_betas", "eps": "adamw_eps"}


def _classes() -> dict[str, type[FusedOptimizer]]:
    """Each public class under its own name, and each spec's plainest class under the spec's."""
    exported = {name.lower(): getattr(fusestep.optim, name) for name in fusestep.optim.__all__}
    by_name = {
        name: item
        for name, item in exported.items()
        if isinstance(item, type) and issubclass(item, FusedOptimizer)
    }
    for name in sorted(by_name, key=len):
        if isinstance(spec := by_name[name]._spec, str):
            by_name.setdefault(spec, by_name[name])
    return by_name | {"bnb8": AdamW8bit}


def available_optimizers() -> list[str]:
    """The names that `build_optimizer` and `OptimizerFactory` take, in any letter case."""
    return sorted(_classes())


def find(name: str) -> type[FusedOptimizer]:
    if not isinstance(name, str):
        raise TypeError(f"expected an optimizer's name, found {name!r}")
    classes = _classes()
    if name.lower() not in classes:
        raise ValueError(f"unknown optimizer '{name}'; choose from {', '.join(sorted(classes))}")
    return classes[name.lower()]


def defaults_of(kind: type[FusedOptimizer]) -> dict[str, Any]:
    """A class's own keywords and their defaults, in the words that `build` takes."""
    own = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    if kind is MuonWithAdamW:
        own |= {usual: own[word] for usual, word in _MOONLIGHT_KEYS.items()}
    return own


def build_optimizer(
    name: str, params: Params, lr: float | torch.Tensor, **options: Any
) -> torch.optim.Optimizer:
    """Make the optimizer called `name`, with `options` as its keywords.

    "muon_with_adamw" gives Muon the weights with two axes and, where they come with names, neither
    "embed" nor "lm_head" in those.
    """
    return build(find(name), params, {"lr": lr} | options, names={})


def build(
    kind: type[FusedOptimizer], params: Params, settings: Mapping[str, Any], names: _grouping.Names
) -> FusedOptimizer:
    if kind is not MuonWithAdamW:
        return cast(Callable[..., FusedOptimizer], kind)(params, **settings)
    groups = [
        {"use_muon": use_muon} | _in_moonlight_words(part)
        for group in _grouping.as_groups(params)
        for use_muon, part in _grouping.split_for_muon(group, names).items()
    ]
    return MuonWithAdamW(
        muon_params=[group for group in groups if group["use_muon"]],
        adamw_params=[group for group in groups if not group["use_muon"]],
        **_in_moonlight_words(settings),
    )


def _in_moonlight_words(settings: Mapping[str, Any]) -> dict[str, Any]:
    for usual, word in _MOONLIGHT_KEYS.items():
        if usual in settings and word in settings:
            raise ValueError(f"'{usual}' and '{word}' are one setting of MuonWithAdamW; give one")
    return {_MOONLIGHT_KEYS.get(key, key): value for key, value in settings.items()}
