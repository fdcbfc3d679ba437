"""Torch tensors as the runtime sees them."""

import torch

from fusestep import _native

# In the order of fusestep_dtype.
DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.uint8, torch.int64, torch.float64)
FLOAT_FORMATS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

Description = tuple[object, int, int, tuple[int, ...], tuple[int, ...]]


def obstacle(tensor: torch.Tensor) -> str | None:
    """Why a kernel cannot use this tensor's memory, if it cannot."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"is a {type(tensor).__name__}, which is not supported"
    if tensor.layout != torch.strided or tensor.is_nested:
        return f"is sparse or nested ({tensor.layout}); only dense tensors are supported"
    if tensor.device.type != "cpu":
        return f"is on the device '{tensor.device}'; only the CPU is supported"
    if tensor.dtype not in DTYPES:
        return f"has type {tensor.dtype}; expected float32, bfloat16 or float16"
    return None


def describe(tensor: object, what: str, *, written: bool) -> Description:
    """Describe a tensor to the native code, or raise an error that begins with `what`."""
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{what} is a {type(tensor).__name__}; expected a tensor")
    if reason := obstacle(tensor):
        raise NotImplementedError(f"{what} {reason}")
    if tensor.is_neg():
        if written:
            raise NotImplementedError(f"{what} is a negated view, which cannot be written")
        tensor = tensor.resolve_neg()
    dtype = DTYPES.index(tensor.dtype)
    return tensor, tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride()


def new_state(weight: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    """Zeros, laid out like the weight where that lets a sweep follow the order of memory."""
    if dtype.is_floating_point and shape == weight.shape:
        state = torch.empty_like(weight.as_subclass(torch.Tensor), dtype=dtype).detach()
    else:
        state = torch.empty(shape, dtype=dtype, device=weight.device)
    _native.clear(state.data_ptr(), state.numel() * state.element_size())
    return state
