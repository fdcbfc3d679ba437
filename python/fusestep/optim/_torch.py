"""The classes of `torch.optim`, with their signatures.

`foreach` and `fused` choose among torch's implementations of one rule. There is one here, so
every value gives the same result.
"""

from typing import Any

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._bitsandbytes import with_bits
from fusestep.optim._momentum import WithMomentum, with_buffer
from fusestep.optim._settings import Group


class _LikeTorch(FusedOptimizer):
    def _default_format(self, group: Group) -> str:
        # A checkpoint of CPUAdam brings this key, and f32 state that must not be rounded.
        return "f32" if group.get("fp32_optimizer_states") else "auto"


class Adam(_LikeTorch):
    """`torch.optim.Adam`, or with `optim_bits` that of bitsandbytes.

    Only the second decays in the decoupled way, unless `decoupled_weight_decay` says which.
    """

    _spec = "adam"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool | None = None,
        optim_bits: int | None = None,
        **common: Any,
    ) -> None:
        if decoupled_weight_decay is None:
            decoupled_weight_decay = optim_bits is not None
        common = with_bits(self._rule, optim_bits, common)
        super().__init__(*arguments(locals(), "optim_bits"))


class AdamW(_LikeTorch):
    """`torch.optim.AdamW`. `optim_bits=8` is bitsandbytes' way to ask for 8-bit state."""

    _spec = "adamw"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        optim_bits: int | None = None,
        **common: Any,
    ) -> None:
        common = with_bits(self._rule, optim_bits, common)
        super().__init__(*arguments(locals(), "optim_bits", decoupled_weight_decay=True))

    def _translate(self, group: Group) -> Group:
        if not group.get("decoupled_weight_decay", True):
            raise ValueError("decoupled_weight_decay=False is a setting of Adam, not of AdamW")
        return group


class Adafactor(_LikeTorch):
    """`torch.optim.Adafactor`. The row and column factors are always f32."""

    _spec = "adafactor"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class SGD(_LikeTorch, WithMomentum):
    """`torch.optim.SGD`. A group without momentum keeps no buffer."""

    _spec = "sgd"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class Adagrad(_LikeTorch):
    """`torch.optim.Adagrad`, for dense gradients."""

    _spec = "adagrad"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def share_memory(self) -> None:
        """Make every weight's sum now, in memory that other processes can share."""
        engine = self._current_engine()
        for index in engine.distinct:
            engine.bind_weight(index)
            for name, tensor in self._provide(engine, index).items():
                if name.startswith("sum"):
                    tensor.share_memory_()


class Adadelta(_LikeTorch):
    """`torch.optim.Adadelta`."""

    _spec = "adadelta"

    def __init__(
        self,
        params: Params,
        lr: Number = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class Adamax(_LikeTorch):
    """`torch.optim.Adamax`."""

    _spec = "adamax"

    def __init__(
        self,
        params: Params,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class ASGD(_LikeTorch):
    """`torch.optim.ASGD`. The average, `ax`, is always f32."""

    _spec = "asgd"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class NAdam(_LikeTorch):
    """`torch.optim.NAdam`."""

    _spec = "nadam"

    def __init__(
        self,
        params: Params,
        lr: Number = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class RAdam(_LikeTorch):
    """`torch.optim.RAdam`."""

    _spec = "radam"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class RMSprop(_LikeTorch):
    """`torch.optim.RMSprop`. If it is `centered`, both averages are always f32."""

    _spec = "rmsprop"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _translate(self, group: Group) -> Group:
        return with_buffer(group)


class Rprop(_LikeTorch):
    """`torch.optim.Rprop`. The step sizes are always f32."""

    _spec = "rprop"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))
