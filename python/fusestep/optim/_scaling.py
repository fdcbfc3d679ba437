"""The protocol of torch's `GradScaler`, which attaches two tensors to an optimizer for a step."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from fusestep.optim._engine import UNSCALED, LossScale

_ATTRIBUTES = ("grad_scale", "found_inf")


def attached_to(optimizer: torch.optim.Optimizer) -> LossScale:
    scale, overflow = map(vars(optimizer).get, _ATTRIBUTES)
    if scale is None and overflow is None:
        return UNSCALED
    return LossScale(_as_scalar(scale), _as_scalar(overflow))


def detach_from(optimizer: torch.optim.Optimizer) -> None:
    """After a step that raises, the scaler would leave them, and multiply its next scale in."""
    for name in _ATTRIBUTES:
        vars(optimizer).pop(name, None)


@contextlib.contextmanager
def lent(
    source: torch.optim.Optimizer, borrowers: Sequence[torch.optim.Optimizer]
) -> Iterator[None]:
    """Attach to `borrowers` whatever the scaler has attached to `source`."""
    attached = {name: vars(source)[name] for name in _ATTRIBUTES if name in vars(source)}
    for borrower in borrowers:
        vars(borrower).update(attached)
    try:
        yield
    except Exception:
        detach_from(source)
        raise
    finally:
        for borrower in borrowers:
            detach_from(borrower)


def _as_scalar(value: torch.Tensor | float | None) -> torch.Tensor | None:
    if value is None:
        return None
    # Where there is no gradient to look at, `found_inf` is a plain zero.
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float32, device="cpu")
    return value.float().reshape(())
