"""Makes a parameter's state fit the layout that its kernel needs."""

from typing import Any

import torch

from fusestep._rule import Rule, State, shipped
from fusestep.optim import _tensors
from fusestep.optim._engine import Engine, Entry, Layout
from fusestep.optim._settings import format_of


def fit(
    engine: Engine, index: int, entry: Entry, wanted_format: object, held_format: object = None
) -> Entry:
    """A new entry that fits: what is missing is zero, and what is in another format is converted.

    The formats are `state_format` settings, which tell quantized formats apart.
    """
    slot = engine.slots[index]
    layout = engine.layout(index)
    fitted = dict(entry)
    try:
        fitted["step"] = _as_counter(entry.get("step", 0))
        for state in engine.rule.states:
            if state.name not in layout:
                continue
            wanted = buffers_of(engine.rule, state, layout)
            held = buffers_of(engine.rule, state, entry)
            for name in held:
                del fitted[name]
            if held.get(state.name) is None:
                fitted |= _zeros(slot.tensor, wanted)
                continue
            _check(state.name, held[state.name], None, layout[state.name][1])
            source = _identify(engine.rule, state, held[state.name].dtype, held_format)
            target = _identify(engine.rule, state, layout[state.name][0], wanted_format)
            if source != target:
                held = _convert(state, held, source, target, slot.tensor)
            for name, (dtype, shape) in wanted.items():
                _check(name, held.get(name), dtype, shape)
            fitted |= held
    except ValueError as error:
        raise ValueError(f"{slot.label}: {error}") from None
    return fitted


def buffers_of(rule: Rule, state: State, items: dict[str, Any]) -> dict[str, Any]:
    """The items that hold `state`: its codes, under its own name, and any scales."""

    def owner(key: str) -> str | None:
        names = (s.name for s in rule.states if f"{key}_".startswith(f"{s.name}_"))
        return max(names, key=len, default=None)

    return {key: item for key, item in items.items() if owner(key) == state.name}


def _as_counter(step: Any) -> torch.Tensor:
    if isinstance(step, torch.Tensor) and step.dtype == torch.int64 and step.ndim == 0:
        counter = step.cpu()
    else:
        try:
            counter = torch.tensor(int(step), dtype=torch.int64, device="cpu")
        except (TypeError, ValueError, OverflowError, RuntimeError):
            counter = None
    if counter is None or counter.item() < 0 or counter.item() != step:
        raise ValueError(f"the state 'step' is {step!r}; expected a whole number from 0")
    return counter


def _zeros(weight: torch.Tensor, layout: Layout) -> Entry:
    return {name: _tensors.new_state(weight, *needs) for name, needs in layout.items()}


def _check(name: str, tensor: object, dtype: torch.dtype | None, shape: tuple[int, ...]) -> None:
    if not isinstance(tensor, torch.Tensor):
        found = "missing" if tensor is None else f"a {type(tensor).__name__}, not a tensor"
        raise ValueError(f"the state '{name}' is {found}")
    if reason := _tensors.obstacle(tensor):
        raise ValueError(f"the state '{name}' {reason}")
    if tensor.shape != shape:
        raise ValueError(f"the state '{name}' has shape {tuple(tensor.shape)}; expected {shape}")
    if dtype not in (None, tensor.dtype):
        raise ValueError(f"the state '{name}' has type {tensor.dtype}; expected {dtype}")


def _identify(rule: Rule, state: State, dtype: torch.dtype, setting: object) -> str:
    if dtype in _tensors.FLOAT_FORMATS:
        return _tensors.FLOAT_FORMATS[dtype]
    if dtype != torch.uint8:
        raise ValueError(f"the state '{state.name}' has type {dtype}, which no format uses")
    name = format_of(setting, state.name)
    if name is not None and name in rule.quantized_formats:
        return name
    if len(rule.quantized_formats) > 1:
        raise ValueError(f"the state '{state.name}' holds codes of an unknown format")
    return rule.quantized_formats[0]


def _convert(state: State, held: Entry, source: str, target: str, weight: torch.Tensor) -> Entry:
    values = torch.empty(weight.shape, dtype=torch.float32, device=weight.device)
    values.grad = values.detach()
    _transcode(state, values, source, held)
    return _transcode(state, values, target, None)


def _transcode(state: State, values: torch.Tensor, name: str, held: Entry | None) -> Entry:
    """Decode `held` into `values` or, without it, encode `values`."""
    group = {
        "params": [values],
        "decode": held is not None,
        "nonnegative": state.nonnegative,
        "min_8bit_size": 0,
    }
    engine = Engine(shipped("common/transcode"), [group])
    engine.configure(0, group, name)
    engine.bind_weight(0)
    layout = engine.layout(0)
    entry = _zeros(values, layout)
    stem = "unsigned" if state.nonnegative else "signed"
    outer = {key: state.name + key.removeprefix(stem) for key in layout if key != "step"}
    if held is not None:
        for key, outer_key in outer.items():
            _check(outer_key, held.get(outer_key), *layout[key])
            entry[key].copy_(held[outer_key])
    engine.step({values: entry}, lambda *_: entry)
    return {outer_key: entry[key] for key, outer_key in outer.items()}
