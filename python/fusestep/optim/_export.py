"""Hands a run over to an optimizer of torch.optim or bitsandbytes."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from fusestep.optim import _bnb_state, _foreign, _shards, _state, _templates
from fusestep.optim._engine import Engine, Entry, Slot
from fusestep.optim._settings import Group

if TYPE_CHECKING:
    from fusestep.optim._base import FusedOptimizer

# These say how the target computes, and not what.
_TARGETS_OWN = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
_DECAY_MODES = ("decoupled_weight_decay", "adamw_mode")


def export(source: FusedOptimizer, target: torch.optim.Optimizer) -> None:
    write = _for_torch if _identify(source, target) == "torch" else _for_bitsandbytes
    engine = source._current_engine()
    sizes = [[len(group["params"]) for group in o.param_groups] for o in (source, target)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"the target has groups of {sizes[1]} parameter(s), and this optimizer of {sizes[0]}"
        )
    weights = [weight for group in target.param_groups for weight in group["params"]]
    for slot, weight in zip(engine.slots, weights, strict=True):
        if weight.shape != slot.tensor.shape:
            raise ValueError(
                f"{slot.label} has shape {tuple(slot.tensor.shape)}, "
                f"and in the target {tuple(weight.shape)}"
            )
        if _shards.spread_of(weight) != _shards.spread_of(slot.tensor):
            raise ValueError(f"{slot.label} is not sharded in the target as it is here")

    groups, first = [], 0
    for number, size in enumerate(sizes[0]):
        groups.append(
            _settings_for(source, target, number) | {"params": list(range(first, first + size))}
        )
        first += size
    source._refit_stale()
    slots = {
        index: engine.slots[index]
        for index in engine.distinct
        if not _templates.is_blank(source.state.get(engine.slots[index].tensor, {}))
    }
    entries = write(source, target, list(slots.values()))
    state = dict(zip(slots, entries, strict=True))
    target.load_state_dict({"state": state, "param_groups": groups})
    # Torch's Adagrad takes the start of a new sum from these.
    shared = source._rule.hypers.keys() & source.defaults.keys() & target.defaults.keys()
    target.defaults.update({name: source.defaults[name] for name in shared - {"lr"}})


def _identify(source: FusedOptimizer, target: object) -> str:
    """The target's library, if it computes the same rule."""
    rule = source._rule.name
    wanted = _foreign.ADAM_RULES if rule in _foreign.ADAM_RULES else (rule,)
    for cls in type(target).__mro__:
        if getattr(torch.optim, cls.__name__, None) is cls and cls.__name__.lower() in wanted:
            return "torch"
        if cls.__module__ in (f"bitsandbytes.optim.{name}" for name in wanted):
            return "bitsandbytes"
    raise ValueError(
        f"expected an optimizer of torch.optim or bitsandbytes with the rule '{rule}', "
        f"found {type(target).__module__}.{type(target).__name__}"
    )


def _settings_for(source: FusedOptimizer, target: torch.optim.Optimizer, number: int) -> Group:
    """The target's group, with the source's settings and what schedulers and users have added."""
    rule, ours, theirs = source._rule, source.param_groups[number], target.param_groups[number]
    defaults, group = rule.defaults(), dict(theirs)
    modes = _DECAY_MODES if rule.name in _foreign.ADAM_RULES else ()
    for name, value in ours.items():
        if name in (*_TARGETS_OWN, *modes, *rule.group_states):
            continue
        if name in theirs or name not in source.defaults | defaults:
            is_number = name in theirs and not torch.is_tensor(theirs[name])
            group[name] = value.item() if is_number and torch.is_tensor(value) else value
        elif value != defaults.get(name, value) or _changes_rule(source, ours, name):
            raise ValueError(f"group {number} has {name}={value!r}, which the target lacks")

    if rule.name in _foreign.ADAM_RULES:
        mode = "decoupled_weight_decay" if rule.name == "adam" else "adamw_mode"
        decoupled = bool(ours.get(mode, defaults[mode]))
        is_adam = isinstance(target, torch.optim.Adam) and not isinstance(target, torch.optim.AdamW)
        if is_adam and "decoupled_weight_decay" in theirs:
            group["decoupled_weight_decay"] = decoupled
        elif decoupled == is_adam and ours["weight_decay"]:
            raise ValueError(f"group {number} has {mode}={decoupled}, which the target lacks")
    return {name: copy.deepcopy(value) for name, value in group.items() if name != "params"}


def _changes_rule(source: FusedOptimizer, group: Group, name: str) -> bool:
    """Whether a keyword, which the spec may know by another name, acts unlike its default."""
    keyword = inspect.signature(type(source)).parameters.get(name)
    if keyword is None or name in source._rule.defaults():
        return False
    given, plain = (source._translate(each) for each in (group, group | {name: keyword.default}))
    return any(
        given.get(key) is not plain.get(key) and given.get(key) != plain.get(key)
        for key in source._rule.defaults()
    )


def _for_torch(
    source: FusedOptimizer, target: torch.optim.Optimizer, slots: list[Slot]
) -> Iterator[Entry]:
    for slot in slots:
        dtype = target.param_groups[slot.group]["params"][slot.position].dtype
        entry = _converted(source, slot, {"state_format": "f32"})
        step = entry.pop("step").to("cpu", torch.float32)
        yield {"step": step} | {name: values.to(dtype) for name, values in entry.items()}


def _for_bitsandbytes(source: FusedOptimizer, target: Any, slots: list[Slot]) -> Iterator[Entry]:
    translator = _bnb_state.Translator(source._rule)
    # Its manager may give single weights another width.
    target.check_overrides()
    for slot in slots:
        if _shards.is_distributed(slot.tensor):
            raise NotImplementedError(f"{slot.label} is sharded, and bitsandbytes needs it whole")
        config = target.get_config(slot.group, slot.position, target.param_groups[slot.group])
        name = _bnb_state.FORMAT if config["optim_bits"] == 8 else "f32"
        storage = {"state_format": name, "min_8bit_size": config["min_8bit_size"]}
        yield translator.write(_converted(source, slot, storage))


def _converted(source: FusedOptimizer, slot: Slot, storage: Group) -> Entry:
    """A copy of a weight's state, as an optimizer with this storage would hold it."""
    group = source.param_groups[slot.group]
    other = group | storage | {"params": [slot.tensor], "master_weights": None, "is_paged": False}
    engine = Engine(source._rule, [other])
    source._configure(engine, [other])
    engine.bind_weight(0)
    formats = group.get("state_format"), other["state_format"]
    entry = _state.load(engine, 0, source.state[slot.tensor], formats)
    return {name: entry[name] for name in engine.layout(0)}
