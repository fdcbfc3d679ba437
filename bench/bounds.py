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


def _stream(params: list[Tensor], states: list[list[Tensor]]) -> Loop:
    stream = Stream(params, states)
    return partial(stream.run, stream.tune())


def _read_then_stream(params: list[Tensor], states: list[list[Tensor]]) -> Loop:
    read, stream = _sweep_all(params, twice=False), _stream(params, states)
    return lambda: (read(), stream())


def _multiply_adds(count: Callable[[Tensor], int], *, bf16: bool) -> Bound:
    def create(params: list[Tensor], _: object) -> Loop:
        return partial(
            native.build("bounds").multiplyAdd,
            ctypes.c_int64(sum(map(count, params))),
            ctypes.c_bool(bf16),
            torch.get_num_threads(),
            ctypes.c_float(0.5),
        )

    return Bound("its multiply-adds in registers", create)


STREAM = Bound("the stream", _stream)
# No weight can move until all gradients have been read.
READ_THEN_STREAM = Bound("a bare read, then the stream", _read_then_stream)
# No part of a weight can move until all of it, and all of its gradient, have been read.
TWO_SWEEPS = Bound("two bare sweeps", lambda params, _: _sweep_all(params, twice=True))


def projections(rank: int) -> Bound:
    """The arithmetic of a product down to `rank`, and of one back."""

    def count(param: Tensor) -> int:
        return 2 * rank * param.numel() if param.ndim == 2 and min(param.shape) > rank else 0

    return _multiply_adds(count, bf16=False)


def newton_schulz(steps: int) -> Bound:
    """Half of a Gram matrix, half of its square, and one whole product, in each step."""

    def count(param: Tensor) -> int:
        short, long = sorted(param.shape)
        return steps * short * short * (3 * long + short) // 2

    return _multiply_adds(count, bf16=True)
