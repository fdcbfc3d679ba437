"""State that the system may move out of the way: managed memory, or a mapped file."""

import ctypes
import math
import weakref
from typing import Any

import torch

from fusestep import _native
from fusestep.optim import _devices


class Span:
    """Memory that torch did not allocate."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size

    def as_bytes(self, gpu: int | None) -> torch.Tensor:
        """A tensor over it, which keeps this object alive."""
        if gpu is not None:
            return _devices.active.wrap(self, gpu)
        memory: Any = (ctypes.c_char * self.size).from_address(self.address)
        memory.owner = self
        return torch.frombuffer(memory, dtype=torch.uint8)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.address, False),
            "version": 2,
        }


class Pages(Span):
    """Owns one allocation, for as long as a tensor over it lives."""

    def __init__(self, size: int, gpu: int | None) -> None:
        self._handle, address = _native.allocate_paged(size, -1 if gpu is None else gpu)
        super().__init__(address, size)
        _live[address] = self


_live: "weakref.WeakValueDictionary[int, Pages]" = weakref.WeakValueDictionary()


def is_paged(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() in _live


def zeros(shape: tuple[int, ...], dtype: torch.dtype, gpu: int | None) -> torch.Tensor:
    flat = Pages(math.prod(shape) * dtype.itemsize, gpu).as_bytes(gpu)
    # A new file reads as zeros, so nothing needs to be touched.
    if gpu is not None:
        _devices.active.zero(flat)
    return flat.view(dtype).view(shape)
