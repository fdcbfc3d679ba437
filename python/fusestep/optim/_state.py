"""Makes a parameter's state fit the layout that its kernel needs."""

import contextlib
import copy
from typing import Any, cast

import torch

from fusestep._rule import Rule, State, shipped
from fusestep.optim import _devices, _formats, _shards, _tensors
from fusestep.optim._engine import Engine, Entry, Holdings
from fusestep.optim._tensors import Layout

MASTERS = ("master_weight", "master_correction")


def fit(engine: Engine, index: int, entry: Entry, wanted_format: object) -> Entry:
    """A new entry that fits: what is missing is zero, and the rest is converted or moved."""
    return _fit(engine, index, entry, (None, wanted_format), copying=False)


def load(engine: Engine, index: int, saved: Entry, formats: tuple[object, object]) -> Entry:
    """Likewise, sharing nothing with `saved`. The formats are its and the optimizer's."""
    return _fit(engine, index, saved, formats, copying=True)


def _fit(
    engine: Engine, index: int, entry: Entry, formats: tuple[object, object], *, copying: bool
) -> Entry:
    """`formats` are `state_format` settings, which tell quantized formats apart."""
    slot, rule = engine.slots[index], engine.rule
    layout = engine.layout(index)
    others = dict(entry)
    try:
        step = others.pop("step", None)
        tensors = {} if step is None else {"step": _as_counter(step)}
        # A master copy and a window's planes come and go with the settings.
        transient = {name: others.pop(name) for name in MASTERS if name in others}
        for state in rule.states:
            held = buffers_of(rule, state, others)
            if state.window:
                transient |= held
            elif state.name in layout and held.get(state.name) is not None:
                tensors |= _reformat(rule, state, held, layout, formats, slot.tensor)
            else:
                continue
            for name in held:
                del others[name]
        for name in transient.keys() & layout.keys():
            _check(name, transient[name], layout[name].dtype, layout[name].shape)
            tensors[name] = transient[name]
    except ValueError as error:
        raise ValueError(f"{slot.label}: {error}") from None

    fitted = {
        name: _tensors.settle(tensors[name], slot.tensor, need, copy=copying)
        if name in tensors
        else _tensors.new_state(slot.tensor, need)
        for name, need in layout.items()
    }
    others = {name: value for name, value in others.items() if name not in fitted}
    return fitted | (copy.deepcopy(others) if copying else others)


def _reformat(
    rule: Rule,
    state: State,
    held: Entry,
    layout: Layout,
    formats: tuple[object, object],
    weight: torch.Tensor,
) -> Entry:
    """The tensors that hold one state, in the layout's format."""
    values, need = held[state.name], layout[state.name]
    _check(state.name, values, None, None)
    if state.extent != "element":
        # Torch keeps factors in the weight's type.
        _check(state.name, values, None if values.is_floating_point() else need.dtype, need.shape)
        return {state.name: values.to(need.dtype)}
    needs = buffers_of(rule, state, layout)
    source = _formats.identify(rule, state, values.dtype, held, formats[0])
    target = _formats.identify(rule, state, need.dtype, needs, formats[1])
    if source != target or _is_sliced(state, held) != _is_sliced(state, needs):
        shape = need.shape
        if _formats.is_packed(rule, target):
            packed = _formats.is_packed(rule, source)
            shape = _formats.unpacked_shape(shape, weight) if packed else tuple(values.shape)
        if not _formats.is_packed(rule, source):
            _check(state.name, values, None, shape)
        held = _convert(state, held, needs, (source, target), shape)
    for name, need in needs.items():
        _check(name, held.get(name), need.dtype, need.shape)
    return {name: held[name] for name in needs}


def buffers_of(rule: Rule, state: State, items: dict[str, Any]) -> dict[str, Any]:
    """The items that hold `state`: its codes, under its own name, and any scales or planes."""

    def owner(key: str) -> str | None:
        names = (s.name for s in rule.states if f"{key}_".startswith(f"{s.name}_"))
        return max(names, key=len, default=None)

    return {key: item for key, item in items.items() if owner(key) == state.name}


def _as_counter(step: Any) -> torch.Tensor:
    is_counter = isinstance(step, torch.Tensor) and step.dtype == torch.int64 and step.ndim == 0
    # Reading a count on a GPU would make the host wait.
    if is_counter and (step.is_cuda or step.item() >= 0):
        return cast(torch.Tensor, step)
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if 0 <= int(step) == step:
            return _devices.active.empty((), torch.int64, None).fill_(int(step))
    raise ValueError(f"the state 'step' is {step!r}; expected a whole number from 0")


def _check(
    name: str, tensor: object, dtype: torch.dtype | None, shape: tuple[int, ...] | None
) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        found = "missing" if tensor is None else f"a {type(tensor).__name__}, not a tensor"
        raise ValueError(f"the state '{name}' is {found}")
    if reason := _tensors.obstacle(tensor):
        raise ValueError(f"the state '{name}' {reason}")
    if shape not in (None, tensor.shape):
        raise ValueError(f"the state '{name}' has shape {tuple(tensor.shape)}; expected {shape}")
    if dtype not in (None, tensor.dtype):
        raise ValueError(f"the state '{name}' has type {tensor.dtype}; expected {dtype}")
    return tensor


def _is_sliced(state: State, items: dict[str, Any]) -> bool:
    """Whether blocks start afresh at each slice, as a DTensor's do. Scales then have two axes."""
    return any(len(getattr(item, "shape", ())) == 2 for k, item in items.items() if k != state.name)


def _convert(
    state: State, held: Entry, needs: Layout, formats: tuple[str, str], shape: tuple[int, ...]
) -> Entry:
    """Works on the host, where there is room for an f32 copy of this rank's part."""
    source, target = formats
    if spread := _shards.spread_of(held[state.name]):
        spread = spread._replace(shape=shape)
    values = _devices.active.empty(spread.part_shape() if spread else shape, torch.float32, None)
    _transcode(state, values, source, held, sliced=_is_sliced(state, held))
    if spread:
        values = spread.join(values)
    values = _shards.part_of(values, needs[state.name].spread)
    parts = _transcode(state, values, target, None, sliced=_is_sliced(state, needs))
    spreads = {name: need.spread for name, need in needs.items()}
    return {
        name: s.join(part) if (s := spreads.get(name)) else part for name, part in parts.items()
    }


def _transcode(
    state: State, values: torch.Tensor, name: str, held: Entry | None, *, sliced: bool
) -> Entry:
    """Decode this rank's part of `held` into `values` or, without it, encode `values`."""
    values = values.detach()
    values.grad = values.detach()
    group = {
        "params": [values],
        "decode": held is not None,
        "nonnegative": state.nonnegative,
        "min_8bit_size": 0,
    }
    engine = Engine(shipped("common/transcode"), [group])
    engine.configure(0, group, name)
    if sliced:
        engine.slice(0)
    engine.bind_weight(0)
    layout = engine.layout(0)
    entry = {key: _tensors.new_state(values, need) for key, need in layout.items()}
    stem = "unsigned" if state.nonnegative else "signed"
    outer = {key: state.name + key.removeprefix(stem) for key in layout if key != "step"}
    if held is not None:
        for key, outer_key in outer.items():
            part = held.get(outer_key)
            part = _shards.local(part) if isinstance(part, torch.Tensor) else part
            entry[key].copy_(_check(outer_key, part, layout[key].dtype, layout[key].shape))
    engine.step(Holdings([group], {values: entry}, lambda *_: entry))
    return {outer_key: entry[key] for key, outer_key in outer.items()}
