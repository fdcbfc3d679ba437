"""State as bitsandbytes lays it out."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from fusestep._rule import Rule, shipped
from fusestep.optim import _state
from fusestep.optim._engine import Engine, Entry

FORMAT = "dynamic8"

_NESTED = "__bnb_optimizer_quant_state__"
_BLOCK = 256
_OLD_BLOCK = 2048
"""Before version 0.44."""

# What `state1` and `state2` hold. Several states are stacked on a new first axis.
_ADAM = (("exp_avg",), ("exp_avg_sq",))
_SLOTS: dict[str, tuple[tuple[str, ...], ...]] = {
    "adam": _ADAM,
    "adamw": _ADAM,
    "ademamix": (("exp_avg", "exp_avg_slow"), ("exp_avg_sq",)),
    "lion": (("exp_avg",),),
}


def holds(entry: Entry) -> bool:
    return "state1" in entry or _NESTED in entry


def _slots(rule: Rule) -> list[tuple[int, tuple[str, ...], bool]]:
    """Each slot's number, its states, and whether they cannot be negative."""
    if rule.name not in _SLOTS:
        raise ValueError(
            f"the state of bitsandbytes fits the rules {list(_SLOTS)}, and not '{rule.name}'"
        )
    unsigned = {state.name for state in rule.states if state.nonnegative}
    return [(n, names, names[0] in unsigned) for n, names in enumerate(_SLOTS[rule.name], 1)]


class Translator:
    """Renames and restacks. Values keep their format, which both libraries read."""

    def __init__(self, rule: Rule) -> None:
        self._slots = _slots(rule)
        self._tables = _decode_tables()

    def read(self, entry: Entry, shape: torch.Size) -> Entry:
        """Views of `entry`, which may be flat or nested."""
        nested = entry.get(_NESTED, {})
        if not isinstance(nested, Mapping):
            raise ValueError(f"'{_NESTED}' is a {type(nested).__name__}; expected a dict")
        theirs = {key: value for key, value in (entry | dict(nested)).items() if key != _NESTED}
        ours = {"step": theirs.pop("step", None)}
        for number, names, unsigned in self._slots:
            stack = (len(names),) if len(names) > 1 else ()
            values = _take(theirs, f"state{number}", (*stack, *shape))
            ours |= dict(zip(names, values if stack else [values], strict=True))
            if values.dtype != torch.uint8:
                continue
            table = _take(theirs, f"qmap{number}", (256,)).to("cpu", torch.float32)
            if not torch.allclose(table, self._tables[unsigned], rtol=1e-5, atol=0):
                raise ValueError(f"'qmap{number}' is not the table of the format {FORMAT}")
            scales = _take_scales(theirs, f"absmax{number}", stack, shape.numel())
            for name, row in zip(names, scales if stack else [scales], strict=True):
                ours[f"{name}_absmax"] = row
        if theirs:
            raise ValueError(f"bitsandbytes' state {list(theirs)} has no place in this rule")
        return ours

    def write(self, entry: Entry) -> Entry:
        """The flat form, which every version loads."""

        def stacked(names: tuple[str, ...], suffix: str) -> torch.Tensor:
            tensors: list[torch.Tensor] = [entry[name + suffix] for name in names]
            return (torch.stack(tensors) if len(tensors) > 1 else tensors[0]).contiguous()

        theirs: Entry = {"step": int(entry["step"])}
        for number, names, unsigned in self._slots:
            theirs[f"state{number}"] = stacked(names, "")
            if entry[names[0]].dtype == torch.uint8:
                theirs[f"absmax{number}"] = stacked(names, "_absmax")
                theirs[f"qmap{number}"] = self._tables[unsigned]
        return theirs


def _take(entry: Entry, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    tensor = entry.pop(name, None)
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"bitsandbytes' state '{name}' is missing")
    if tensor.shape != shape:
        raise ValueError(
            f"bitsandbytes' state '{name}' has shape {tuple(tensor.shape)}; expected {shape}"
        )
    return tensor


def _take_scales(entry: Entry, name: str, stack: tuple[int, ...], count: int) -> torch.Tensor:
    blocks, old_blocks = (math.ceil(count / block) for block in (_BLOCK, _OLD_BLOCK))
    if getattr(entry.get(name), "shape", None) == (old_blocks,) and not stack:
        return _take(entry, name, (old_blocks,)).repeat_interleave(_OLD_BLOCK // _BLOCK)[:blocks]
    return _take(entry, name, (*stack, blocks))


def _decode_tables() -> dict[bool, torch.Tensor]:
    """What each code stands for, by whether it is unsigned. The format's own kernel tells."""
    weight = torch.empty(_BLOCK, dtype=torch.float32, device="cpu")
    group: dict[str, Any] = {"params": [weight]}
    engine = Engine(shipped("adamw"), [group])
    engine.configure(0, group, "f32")
    engine.bind_weight(0)
    entry: Entry = {}
    for (name,) in _ADAM:
        entry[name] = torch.arange(256, dtype=torch.uint8, device="cpu")
        entry[f"{name}_absmax"] = weight.new_ones(1)
    decoded = _state.load(engine, 0, entry, (FORMAT, "f32"))
    return {False: decoded["exp_avg"], True: decoded["exp_avg_sq"]}
