"""Bare loops that do only what a rule cannot do without, and so bound the speed of any step."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bench import native
from bench.stream import Stream
from bench.workloads import gradient

Loop = Callable[[], object]


@dataclass(frozen=True)
class Bound:
    label: str
    create: Callable[[list[Tensor], list[list[Tensor]]], Loop]
    """Takes the parameters, and the state of each."""


def _sweep_all(params: list[Tensor], *, twice: bool) -> Loop:
    addresses = ctypes.c_void_p * len(params)
    return partial(
        native.build("bounds").sweepAll,
        addresses(*(gradient(param).data_ptr() for param in params)),
        addresses(*map(Tensor.data_ptr, params)),
        (ctypes.c_int64 * len(params))(*(param.nbytes for param in params)),
        ctypes.c_int64(len(params)),
        ctypes.c_bool(twice),
        torch.get_num_threads(),
        ctypes.c_uint8(0),
    )


def _read_then_stream(params: list[Tensor], states: list[list[Tensor]]) -> Loop:
    read, stream = _sweep_all(params, twice=False), Stream(params, states)
    tuning = stream.tune()

    def loop() -> None:
        read()
        stream.run(tuning)

    return loop


def _projections(rank: int, params: list[Tensor], _: object) -> Loop:
    projected = (param for param in params if param.ndim == 2 and min(param.shape) > rank)
    count = ctypes.c_int64(2 * rank * sum(map(Tensor.numel, projected)))
    multiply_add = native.build("bounds").multiplyAdd
    return partial(multiply_add, count, torch.get_num_threads(), ctypes.c_float(0.5))


# No weight can move until all gradients have been read.
READ_THEN_STREAM = Bound("a bare read, then the stream", _read_then_stream)
# No part of a weight can move until all of it, and all of its gradient, have been read.
TWO_SWEEPS = Bound("two bare sweeps", lambda params, _: _sweep_all(params, twice=True))


def projections(rank: int) -> Bound:
    """The arithmetic of a product down to `rank`, and of one back."""
    return Bound("its multiply-adds in registers", partial(_projections, rank))
