"""The classes of `torch.optim`, with their signatures.

`foreach` and `fused` choose among torch's implementations of one rule. There is one here, so
every value gives the same result.
"""

from typing import Any

import torch

from fusestep.optim import _tensors
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._bitsandbytes import with_bits
from fusestep.optim._engine import Engine, Entry
from fusestep.optim._settings import Group

Number = float | torch.Tensor


class _LikeTorch(FusedOptimizer):
    def _default_format(self, group: Group) -> str:
        # A checkpoint of CPUAdam brings this key, and f32 state that must not be rounded.
        return "f32" if group.get("fp32_optimizer_states") else "auto"


class Adam(_LikeTorch):
    """`torch.optim.Adam`. `optim_bits=8` is bitsandbytes' way to ask for 8-bit state."""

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
        decoupled_weight_decay: bool = False,
        optim_bits: int | None = None,
        **common: Any,
    ) -> None:
        settings = dict(
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )
        super().__init__(params, settings, with_bits(optim_bits, common))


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
        settings = dict(
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )
        super().__init__(params, settings, with_bits(optim_bits, common))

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
        settings = dict(
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )
        super().__init__(params, settings, common)


class SGD(_LikeTorch):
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
        settings = dict(
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )
        super().__init__(params, settings, common)

    def _translate(self, group: Group) -> Group:
        return group | {"buffered": bool(group.get("momentum", 0) != 0)}

    def _provide(self, engine: Engine, index: int) -> Entry:
        slot = engine.slots[index]
        fresh = "momentum_buffer" not in self.state.get(slot.tensor, {})
        entry = super()._provide(engine, index)
        # Torch leaves a new buffer's first gradient undamped, however late momentum begins. The
        # spec does that at step 1, so where it matters the count starts again.
        if fresh and "momentum_buffer" in entry and self.param_groups[slot.group].get("dampening"):
            entry["step"] = _tensors.new_state(slot.tensor, engine.layout(index)["step"])
        return entry

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # Torch's SGD counts no steps, and may hold None for a buffer.
        state: dict[Any, Entry] = {
            key: {} if entry.get("momentum_buffer", 0) is None else {"step": 1} | entry
            for key, entry in checkpoint["state"].items()
            if entry
        }
        return checkpoint | {"state": state}
