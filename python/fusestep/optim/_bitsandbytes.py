"""The AdEMAMix, Adam and AdamW families of bitsandbytes, with their signatures."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fusestep._rule import Rule
from fusestep.optim._arguments import arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._settings import Group

_FORMAT_BY_BITS = {8: "dynamic8", 32: "f32"}


def with_bits(rule: Rule, bits: int | None, common: Group) -> Group:
    """The common keywords, with `optim_bits` as the default for `state_format`."""
    if bits is None:
        return common
    if bits not in _FORMAT_BY_BITS:
        raise ValueError(f"optim_bits must be 8 or 32, found {bits!r}")
    default, given = _FORMAT_BY_BITS[bits], common.get("state_format")
    if isinstance(given, Mapping):
        given = {state.name: default for state in rule.states} | dict(given)
    return common | {"state_format": default if given is None else given}


class _Sized(FusedOptimizer):
    """A class whose name fixes its state's width, except where `state_format` says otherwise."""

    _bits: ClassVar[Any]

    def _default_format(self, group: Group) -> str:
        return _FORMAT_BY_BITS[self._bits]


class AdEMAMix(FusedOptimizer):
    """AdEMAMix (Pagliardini et al., arXiv 2409.03137).

    `alpha` weighs the slow average, whose rate is the third beta. Given `t_alpha` and `t_beta3`,
    they warm up over that many steps.
    """

    _spec = "ademamix"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float, float] = (0.9, 0.999, 0.9999),
        alpha: float = 5.0,
        t_alpha: int | None = None,
        t_beta3: int | None = None,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        optim_bits: int = 32,
        min_8bit_size: int = 4096,
        is_paged: bool = False,
        **common: Any,
    ) -> None:
        common = with_bits(self._rule, None if optim_bits == 32 else optim_bits, common)
        super().__init__(*arguments(locals(), "optim_bits"))


class _SizedAdEMAMix(_Sized, AdEMAMix):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float, float] = (0.9, 0.999, 0.9999),
        alpha: float = 5.0,
        t_alpha: int | None = None,
        t_beta3: int | None = None,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        min_8bit_size: int = 4096,
        is_paged: bool = False,
        **common: Any,
    ) -> None:
        rule = (lr, betas, alpha, t_alpha, t_beta3, eps, weight_decay)
        storage = (self._bits, min_8bit_size, is_paged)
        super().__init__(params, *rule, *storage, **with_bits(self._rule, self._bits, common))


class AdEMAMix8bit(_SizedAdEMAMix):
    """AdEMAMix with blockwise 8-bit state: 3.05 bytes for each element."""

    _bits = 8


class AdEMAMix32bit(_SizedAdEMAMix):
    """AdEMAMix with f32 state."""

    _bits = 32


class AnyWidthAdamW(FusedOptimizer):
    """The signature that bitsandbytes gives all of its AdamW classes."""

    _spec = "adamw"
    _bits: ClassVar[int | None] = None

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        optim_bits: int = 32,
        args: None = None,
        min_8bit_size: int = 4096,
        is_paged: bool = False,
        **common: Any,
    ) -> None:
        # bitsandbytes gives even its 8-bit classes the default 32, so that value says nothing.
        bits = self._bits if optim_bits == 32 else optim_bits
        if self._bits not in (None, bits):
            raise ValueError(f"{type(self).__name__} cannot have optim_bits={optim_bits!r}")
        settings = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad)
        common |= {"args": args, "min_8bit_size": min_8bit_size, "is_paged": is_paged}
        super().__init__(params, settings, with_bits(self._rule, bits, common))


class AnyWidthAdam(AnyWidthAdamW):
    """In bitsandbytes, Adam differs from AdamW only in its default decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        optim_bits: int = 32,
        args: None = None,
        min_8bit_size: int = 4096,
        is_paged: bool = False,
        **common: Any,
    ) -> None:
        rule = (lr, betas, eps, weight_decay, amsgrad)
        super().__init__(params, *rule, optim_bits, args, min_8bit_size, is_paged, **common)


class AdamW8bit(_Sized, AnyWidthAdamW):
    """AdamW with blockwise 8-bit state: 2.03 bytes for each element."""

    _bits = 8


class AdamW32bit(_Sized, AnyWidthAdamW):
    """AdamW with f32 state."""

    _bits = 32


class Adam8bit(_Sized, AnyWidthAdam):
    """Adam with blockwise 8-bit state. Its weight decay is decoupled."""

    _bits = 8


class Adam32bit(_Sized, AnyWidthAdam):
    """Adam with f32 state. Its weight decay is decoupled."""

    _bits = 32
