"""Tells from a state's tensors which format it is in."""

import math
from collections.abc import Collection

import torch

from fusestep._rule import Rule, State
from fusestep.optim import _tensors
from fusestep.optim._settings import format_of


def identify(
    rule: Rule, state: State, dtype: torch.dtype, names: Collection[str], setting: object
) -> str:
    """The format whose codes have `dtype`, and whose tensors have `names`.

    Quantized formats differ in the names of their scales. Where two do not, or a scale is missing,
    the `state_format` setting decides.
    """
    if dtype in _tensors.FLOAT_FORMATS:
        return _tensors.FLOAT_FORMATS[dtype]
    if dtype != torch.uint8:
        raise ValueError(f"the state '{state.name}' has type {dtype}, which no format uses")
    fitting = [
        name
        for name, format_ in rule.quantized_formats.items()
        if {state.name, *(f"{state.name}_{scale}" for scale in format_.scales)} == set(names)
    ]
    if len(fitting) == 1:
        return fitting[0]
    name = format_of(setting, state.name)
    if name is None or name not in (fitting or rule.quantized_formats):
        fault = f"that could be any of {fitting}" if fitting else "whose scales are missing"
        raise ValueError(f"the state '{state.name}' holds codes {fault}; found {sorted(names)}")
    return name


def is_packed(rule: Rule, name: str) -> bool:
    return name in rule.quantized_formats and rule.quantized_formats[name].packed


def unpacked_shape(codes: tuple[int, ...], weight: torch.Tensor) -> tuple[int, ...]:
    """The weight's shape, unless there are too few codes for that, as in a projected state."""
    if 2 * math.prod(codes) >= weight.numel():
        return tuple(weight.shape)
    return (*codes[:-1], 2 * codes[-1])
