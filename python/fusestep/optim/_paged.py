"""The paged classes of bitsandbytes: its other classes with `is_paged=True`."""

import inspect
from collections.abc import Callable
from typing import Any

from fusestep.optim._base import FusedOptimizer
from fusestep.optim._bitsandbytes import (
    Adam8bit,
    Adam32bit,
    AdamW8bit,
    AdamW32bit,
    AdEMAMix,
    AdEMAMix8bit,
    AdEMAMix32bit,
    AnyWidthAdam,
    AnyWidthAdamW,
)


def _paged(base: type[FusedOptimizer], *, keeps_argument: bool = False) -> Callable[..., None]:
    """The constructor of `base`, with paging on.

    bitsandbytes leaves an `is_paged=False` argument on its Adam classes, where it says nothing.
    """
    construct: Callable[..., None] = base.__init__
    signature = inspect.signature(construct)
    arguments = [p for p in signature.parameters.values() if keeps_argument or p.name != "is_paged"]
    signature = signature.replace(parameters=arguments)

    def __init__(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        common = given.pop("common", {})
        given.pop("is_paged", None)
        construct(**given, **common, is_paged=True)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


class PagedAdEMAMix(AdEMAMix):
    """AdEMAMix with paged state."""

    __init__ = _paged(AdEMAMix)


class PagedAdEMAMix8bit(AdEMAMix8bit):
    """AdEMAMix with paged 8-bit state."""

    __init__ = _paged(AdEMAMix8bit)


class PagedAdEMAMix32bit(AdEMAMix32bit):
    """AdEMAMix with paged f32 state."""

    __init__ = _paged(AdEMAMix32bit)


class PagedAdamW(AnyWidthAdamW):
    """AdamW with paged state."""

    __init__ = _paged(AnyWidthAdamW)


class PagedAdamW8bit(AdamW8bit):
    """AdamW with paged 8-bit state."""

    __init__ = _paged(AdamW8bit)


class PagedAdamW32bit(AdamW32bit):
    """AdamW with paged f32 state."""

    __init__ = _paged(AdamW32bit)


class PagedAdam(AnyWidthAdam):
    """Adam with paged state. Its weight decay is decoupled."""

    __init__ = _paged(AnyWidthAdam, keeps_argument=True)


class PagedAdam8bit(Adam8bit):
    """Adam with paged 8-bit state. Its weight decay is decoupled."""

    __init__ = _paged(Adam8bit, keeps_argument=True)


class PagedAdam32bit(Adam32bit):
    """Adam with paged f32 state. Its weight decay is decoupled."""

    __init__ = _paged(Adam32bit, keeps_argument=True)
