"""Which device a tensor is on, in terms that hold for a real GPU and for the stand-in.

As in the package, a GPU is its index and the host is None.
"""

import ctypes
import functools
import os
from unittest import mock

from fusestep.optim import _devices

# The value of --device.
UNDER_TEST = "cpu"

_POINTER_ATTRIBUTE_IS_MANAGED = 8
_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION = 4
_DEVICE_INVALID = -2


def gpu_of(tensor):
    if UNDER_TEST == "standin":
        return _devices.active.gpu_of(tensor)
    return tensor.device.index if tensor.is_cuda else None


def placed(tensor, gpu):
    """A copy on that GPU or on the host."""
    if UNDER_TEST == "standin":
        return _devices.active.place(tensor.detach(), gpu)
    return tensor.detach().to("cpu" if gpu is None else f"cuda:{gpu}", copy=True)


def without_standin():
    """A context in which every CPU tensor is the host's, as it is for users."""
    return mock.patch.object(_devices, "active", _devices.Devices())


@functools.cache
def driver():
    library = ctypes.CDLL(os.environ.get("FUSESTEP_CUDA_DRIVER", "libcuda.so.1"))
    assert library.cuInit(0) == 0
    return library


def is_managed(address):
    """Whether this address lies in managed memory that has not been freed."""
    attribute, answer = ctypes.c_int(_POINTER_ATTRIBUTE_IS_MANAGED), ctypes.c_uint(0)
    status = driver().cuPointerGetAttributes(
        1, ctypes.byref(attribute), ctypes.byref(ctypes.pointer(answer)), ctypes.c_uint64(address)
    )
    assert status == 0
    return answer.value != 0


def was_prefetched(tensor):
    """Whether a real driver has been asked to prefetch the start of this managed tensor."""
    location = ctypes.c_int(_DEVICE_INVALID)
    status = driver().cuMemRangeGetAttribute(
        ctypes.byref(location),
        ctypes.c_size_t(ctypes.sizeof(location)),
        _RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
        ctypes.c_uint64(tensor.data_ptr()),
        ctypes.c_size_t(4096),
    )
    assert status == 0
    return location.value != _DEVICE_INVALID
