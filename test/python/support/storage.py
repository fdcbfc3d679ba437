"""What each format does to a value, and how to read state back from an optimizer."""

import torch

from support import dynamic8
from support.tensors import DTYPES, exact

FORMATS = [*DTYPES, "dynamic8"]
MIN_8BIT_SIZE = 4096

_FORMAT_OF_DTYPE = {dtype: name for name, dtype in DTYPES.items()} | {torch.uint8: "dynamic8"}
_UNSIGNED_STATES = {"exp_avg_sq", "max_exp_avg_sq"}


def is_signed(name):
    return name not in _UNSIGNED_STATES


def format_of(tensor):
    return _FORMAT_OF_DTYPE[tensor.dtype]


def formats_of(state):
    """The format of each moment in one entry of `optimizer.state`."""
    return {
        name: format_of(tensor)
        for name, tensor in state.items()
        if name != "step" and not name.endswith("_absmax")
    }


def decode_state(state):
    """The f64 value of each moment in one entry of `optimizer.state`."""
    return {
        name: dynamic8.decode(state[name], state[f"{name}_absmax"], is_signed(name))
        if fmt == "dynamic8"
        else exact(state[name])
        for name, fmt in formats_of(state).items()
    }


def stored(values, fmt, name=None):
    """What is left of f64 `values` once they are kept in `fmt` as the state called `name`."""
    if fmt != "dynamic8":
        return values.to(DTYPES[fmt]).double()
    codes = dynamic8.codes_of(values, is_signed(name))
    return dynamic8.decode(codes, dynamic8.scales_of(values).float(), is_signed(name))
