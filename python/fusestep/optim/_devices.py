"""All that the package asks of torch about devices.

It is one object, so that tests can stand host memory in for a GPU's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from fusestep import _native

if TYPE_CHECKING:
    from fusestep.optim._paging import Span


class Devices:
    """A GPU is named by its index, and the host by None."""

    plain_types: tuple[type, ...] = (torch.Tensor, torch.nn.Parameter)
    """The classes that the native code may read without asking."""

    def gpu_of(self, tensor: torch.Tensor) -> int | None:
        return tensor.device.index if tensor.is_cuda else None

    def stream(self, gpu: int) -> int:
        return torch.cuda.current_stream(gpu).cuda_stream

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, gpu: int | None) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=_device(gpu))

    def place(self, tensor: torch.Tensor, gpu: int | None) -> torch.Tensor:
        """A copy there."""
        return tensor.detach().to(_device(gpu), copy=True)

    def zero(self, tensor: torch.Tensor) -> None:
        """Clear fresh, dense memory."""
        if not tensor.is_cuda:
            _native.clear(tensor.data_ptr(), tensor.numel() * tensor.element_size())
            return
        with torch.cuda.device(tensor.device):
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError(
                    "each replay would clear the optimizer's state; take one step before capturing"
                )
        tensor.zero_()

    def wrap(self, owner: Span, gpu: int) -> torch.Tensor:
        """Bytes of a GPU's memory, as a tensor that keeps their owner alive."""
        return torch.as_tensor(owner, device=_device(gpu))

    def stepped(self) -> None:
        """Follows each step."""


def _device(gpu: int | None) -> torch.device:
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


active = Devices()
