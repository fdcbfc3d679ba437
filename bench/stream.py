"""Builds, tunes and runs the stream: a pass over an optimizer's buffers that computes nothing."""

import ctypes
import functools
import statistics
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import native
from bench.timing import take_turns, timed
from bench.workloads import gradient


@dataclass(frozen=True)
class Tuning:
    chunk_bytes: int
    prefetch_bytes: int
    fixed: bool
    """Each thread always takes the same chunks."""

    def __str__(self) -> str:
        prefetch = f"prefetch {self.prefetch_bytes} B" if self.prefetch_bytes else "no prefetch"
        kind = "fixed" if self.fixed else "claimed"
        return f"{kind} chunks of {self.chunk_bytes >> 10} KiB, {prefetch}"


TUNINGS = [
    Tuning(chunk, prefetch, fixed)
    for chunk, fixed in ((256 << 10, False), (4 << 20, False), (256 << 10, True))
    for prefetch in (0, 256, 512, 1024, 2048, 4096)
]


class Stream:
    """Reads each gradient, and rewrites each weight and state tensor with its own value."""

    def __init__(self, params: list[Tensor], states: list[list[Tensor]]) -> None:
        written = 1 + len(states[0])
        self._tensors: list[Tensor] = []
        for param, state in zip(params, states, strict=True):
            tensors = [gradient(param), param, *state]
            alike = all(t.is_contiguous() and t.nbytes == param.nbytes for t in tensors)
            if len(tensors) != 1 + written or not alike:
                raise ValueError("the stream needs contiguous state of the weights' own size")
            self._tensors += tensors
        self.bytes_moved = (1 + 2 * written) * sum(param.nbytes for param in params)
        self._buffers = (ctypes.c_void_p * len(self._tensors))(*map(Tensor.data_ptr, self._tensors))
        self._sizes = (ctypes.c_int64 * len(params))(*(param.nbytes for param in params))
        self._library = _build(written)

    def run(self, tuning: Tuning) -> None:
        self._library.stream(
            self._buffers,
            self._sizes,
            len(self._sizes),
            tuning.chunk_bytes,
            tuning.prefetch_bytes,
            tuning.fixed,
            torch.get_num_threads(),
            0,
        )

    def tune(self) -> Tuning:
        """The fastest settings for these buffers, which differ from one CPU to the next."""
        finalists = self._rank(TUNINGS, rounds=2)[:4]
        return self._rank(finalists, rounds=5)[0]

    def _rank(self, tunings: list[Tuning], rounds: int) -> list[Tuning]:
        trials = [timed(functools.partial(self.run, tuning)) for tuning in tunings]
        seconds = dict(zip(tunings, take_turns(trials, rounds), strict=True))
        return sorted(tunings, key=lambda tuning: statistics.median(seconds[tuning]))


def _build(written: int) -> ctypes.CDLL:
    library = native.build("stream", f"NUM_WRITTEN={written}")
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    library.stream.argtypes = (
        pointer,
        pointer,
        size,
        size,
        size,
        ctypes.c_bool,
        ctypes.c_int,
        ctypes.c_uint8,
    )
    library.stream.restype = None
    return library
