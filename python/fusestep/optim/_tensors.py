"""Torch tensors as the runtime sees them."""

from typing import NamedTuple

import torch

from fusestep.optim import _devices, _paging, _shards

# In the order of fusestep_dtype.
DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.uint8, torch.int64, torch.float64)
FLOAT_FORMATS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}

Description = tuple[object, int, int, tuple[int, ...], tuple[int, ...], int]


class Need(NamedTuple):
    """What a kernel needs of one state tensor."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    gpu: int | None
    paged: bool
    per_element: bool
    like_weight: bool
    """It should take the weight's strides, so that a sweep can follow the order of memory."""
    spread: _shards.Spread | None = None
    """Unless None it is a DTensor, and `shape` is that of the whole."""


Layout = dict[str, Need]


def read_layout(needs: list[tuple[str, int, tuple[int, ...], int, int, int]]) -> Layout:
    # Blocks, rows and packed bits tie a sweep to the row-major order.
    any_order = all(per_element or not shape for _, _, shape, _, _, per_element in needs)
    return {
        name: Need(
            DTYPES[dtype],
            shape,
            gpu=None if gpu < 0 else gpu,
            paged=bool(paged),
            per_element=bool(each),
            like_weight=any_order and bool(each),
        )
        for name, dtype, shape, gpu, paged, each in needs
    }


def obstacle(tensor: torch.Tensor) -> str | None:
    """Why a kernel cannot use this tensor's memory, if it cannot."""
    tensor = _shards.local(tensor)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"is a {type(tensor).__name__}, which is not supported"
    if tensor.layout != torch.strided or tensor.is_nested:
        return f"is sparse or nested ({tensor.layout}); only dense tensors are supported"
    if not (tensor.is_cpu or tensor.is_cuda):
        return f"is on the device '{tensor.device}'; only the CPU and CUDA are supported"
    if tensor.dtype not in DTYPES:
        return f"has type {tensor.dtype}; expected float32, bfloat16 or float16"
    return None


def describe(tensor: object, what: str, *, written: bool) -> Description:
    """Describe a tensor to the native code, or raise an error that begins with `what`."""
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{what} is a {type(tensor).__name__}; expected a tensor")
    if reason := obstacle(tensor):
        raise NotImplementedError(f"{what} {reason}")
    tensor = _shards.local(tensor)
    if tensor.is_neg():
        if written:
            raise NotImplementedError(f"{what} is a negated view, which cannot be written")
        tensor = tensor.resolve_neg()
    gpu = _devices.active.gpu_of(tensor)
    layout = DTYPES.index(tensor.dtype), tuple(tensor.shape), tensor.stride()
    return tensor, tensor.data_ptr(), *layout, -1 if gpu is None else gpu


def new_state(weight: torch.Tensor, need: Need) -> torch.Tensor:
    """Zeros."""
    if need.spread:
        part = need._replace(shape=need.spread.part_shape(), spread=None)
        return need.spread.join(new_state(_shards.local(weight), part))
    devices = _devices.active
    if need.paged:
        state = _paging.zeros(need.shape, need.dtype, need.gpu)
    else:
        state = devices.empty(need.shape, need.dtype, need.gpu)
        devices.zero(state)
    if need.like_weight and not weight.is_contiguous():
        like = torch.empty_like(weight.as_subclass(torch.Tensor), device="meta")
        return state.as_strided_(need.shape, like.stride())
    return state


def settle(tensor: torch.Tensor, weight: torch.Tensor, need: Need, *, copy: bool) -> torch.Tensor:
    """A copy where the tensor is needed, or itself if it is there and no copy is wanted.

    A DTensor is spread anew or gathered, if need be, and a plain tensor counts as the whole.
    """
    part = _shards.local(tensor)
    there = _devices.active.gpu_of(part) == need.gpu and _paging.is_paged(part) == need.paged
    if there and not copy and _shards.spread_of(tensor) == need.spread:
        return tensor
    state = new_state(weight, need)
    _shards.local(state).copy_(_shards.part_of(tensor, need.spread).detach())
    return state
