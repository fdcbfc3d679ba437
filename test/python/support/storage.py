"""What each format does to a value, and how to read state back from an optimizer."""

from math import inf

import torch

from support import dynamic8, scaled
from support.originals import Prodigy, ScheduleFree
from support.tensors import DTYPES, exact

FORMATS = [*DTYPES, "dynamic8"]
ALL_FORMATS = [*FORMATS, *scaled.FORMATS]
MIN_8BIT_SIZE = 4096

_FORMAT_OF_DTYPE = {dtype: name for name, dtype in DTYPES.items()} | {torch.uint8: "dynamic8"}
_UNSIGNED_STATES = {"exp_avg_sq", "max_exp_avg_sq", "variance"}
_UNSIGNED_STATES |= {"sum", "square_avg", "acc_delta", "exp_inf"}
_PRECISE = {"ax", "eta", "mu", "mu_product", "grad_avg", "step_size", "z", "p0"}
_PRECISE |= {"exp_avg_res_row", "exp_avg_res_col", "basis"}
# These are precise beside a state that shows which rule or option they belong to.
_PRECISE_WITH = {
    "grad_avg": {"square_avg"},
    "exp_avg_res_row": {"exp_avg_sq_row", "exp_avg_sq_col"},
}
_POOLED = ("rate", "reference", *ScheduleFree.pooled, *Prodigy.pooled)
_NOT_MOMENTS = ("step", "signs_", "pushes", "window_length", "master_")


def is_signed(name):
    return name not in _UNSIGNED_STATES


def format_of(tensor):
    return _FORMAT_OF_DTYPE[tensor.dtype]


def precise_in(state):
    """The names, in one entry of `optimizer.state`, of what no format may narrow."""
    return state.keys() & _PRECISE.union(*(_PRECISE_WITH.get(name, ()) for name in state))


def _format_in(state, name):
    named = (fmt.name for fmt in scaled.FORMATS.values() if fmt.scale_name(name) in state)
    return next(named, format_of(state[name]))


def formats_of(state):
    """The format of each moment in one entry of `optimizer.state`."""
    precise = precise_in(state)
    return {
        name: _format_in(state, name)
        for name in state
        if not (name.startswith(_NOT_MOMENTS) or name.endswith("_absmax") or name in precise)
    }


def decode_state(state, shape=None):
    """The f64 value of each moment in one entry of `optimizer.state`.

    Packed codes need the values' `shape` if its last axis is odd.
    """

    def decode(name, fmt):
        if fmt in scaled.FORMATS:
            return scaled.FORMATS[fmt].decode(state, name, is_signed(name), shape)
        if fmt == "dynamic8":
            return dynamic8.decode(state[name], state[f"{name}_absmax"], is_signed(name))
        return exact(state[name])

    return {name: decode(name, fmt) for name, fmt in formats_of(state).items()}


def decode_window(state, shape):
    """The sign bits that have been pushed and are still in the window, oldest first."""
    length, count = int(state["window_length"]), shape.numel()
    shifts = torch.arange(8, dtype=torch.uint8)
    # The newest bit is the lowest of the first byte. Bits short of a whole byte have a plane each,
    # with eight elements to a byte.
    planes = [state[f"signs_{k}"].cpu().flatten() >> s for k in range(length // 8) for s in shifts]
    for k in range(length % 8):
        planes.append((state[f"signs_bit{k}"].cpu()[:, None] >> shifts).flatten()[:count])
    newest_first = torch.stack(planes[: int(state["pushes"])]) & 1
    return newest_first.flip(0).bool().reshape(-1, *shape)


def pooled_state(group):
    """The state that a parameter group has of its own, less any that has not been set."""
    return {name: float(group[name]) for name in _POOLED if group.get(name)}


def neighbours(values, fmt):
    """The values of a float format at or below, and at or above, each of f64 `values`."""
    nearest = values.to(DTYPES[fmt])
    below, above = (nearest.nextafter(torch.full_like(nearest, end)) for end in (-inf, inf))
    nearest = nearest.double()
    return nearest.where(nearest <= values, below), nearest.where(nearest >= values, above)


def stored(values, fmt, name=None):
    """What is left of f64 `values` once they are kept in `fmt` as the state called `name`."""
    if fmt in scaled.FORMATS:
        return scaled.FORMATS[fmt].stored(values, is_signed(name))
    if fmt != "dynamic8":
        return values.to(DTYPES[fmt]).double()
    codes = dynamic8.codes_of(values, is_signed(name))
    return dynamic8.decode(codes, dynamic8.scales_of(values).float(), is_signed(name))
