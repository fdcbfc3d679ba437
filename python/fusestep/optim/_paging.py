"""State that the system may move out of the way: managed memory, or a mapped file."""

import ctypes
import math
import weakref
from typing import Any

import torch

from fusestep import _native
from fusestep.optim import _devices


class Pages:
    """Owns one allocation, for as long as a tensor over it lives."""

    def __init__(self, size: int, gpu: int | None) -> None:
        self.size = size
        self._handle, self.address = _native.allocate_paged(size, -1 if gpu is None else gpu)
        _live[self.address] = self

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.address, False),
            "version": 2,
        }


_live: "weakref.WeakValueDictionary[int, Pages]" = weakref.WeakValueDictionary()


def is_paged(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() in _live


def zeros(shape: tuple[int, ...], dtype: torch.dtype, gpu: int | None) -> torch.Tensor:
    pages = Pages(math.prod(shape) * dtype.itemsize, gpu)
    if gpu is None:
        # A new file reads as zeros, so nothing needs to be touched.
        memory: Any = (ctypes.c_char * pages.size).from_address(pages.address)
        memory.owner = pages
        flat = torch.frombuffer(memory, dtype=torch.uint8)
    else:
        flat = _devices.active.wrap(pages, gpu)
        _devices.active.zero(flat)
    return flat.view(dtype).view(shape)
