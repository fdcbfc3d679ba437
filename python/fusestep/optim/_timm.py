"""The classes of `timm.optim`, with their signatures. `foreach` changes nothing."""

from typing import Any, ClassVar

import torch

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._momentum import WithMomentum
from fusestep.optim._settings import Group
from fusestep.optim._state import MASTERS


class _LikeTimm(FusedOptimizer):
    _original_counts_steps = False
    _unsaved_step: ClassVar[int | None] = None
    """Stands in for the count of steps, where timm keeps none."""

    def __init__(self, params: Params, settings: Group, common: Group) -> None:
        if "corrected_weight_decay" in settings:
            # A scheduler changes a tensor in place.
            lr = settings["lr"]
            peak = lr.detach().to("cpu", copy=True) if torch.is_tensor(lr) else lr
            settings = settings | {"max_lr_snapshot": peak}
        super().__init__(params, settings, common)

    def _translate(self, group: Group) -> Group:
        corrected = group.get("corrected_weight_decay")
        return group | {"max_lr": group["max_lr_snapshot"] if corrected else None}

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # timm may count steps for each group.
        groups = [dict(group) for group in checkpoint["param_groups"]]
        state = dict(checkpoint["state"])
        for group in groups:
            if (step := group.pop("step", self._unsaved_step)) is not None:
                state |= {k: {"step": step} | state[k] for k in group["params"] if state.get(k)}
        return checkpoint | {"state": state, "param_groups": groups}


class Lamb(_LikeTimm):
    """LAMB (You et al., arXiv 1904.00962), as `timm.optim.Lamb`."""

    _spec = "lamb"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        grad_averaging: bool = True,
        max_grad_norm: float | None = 1.0,
        trust_clip: bool = False,
        always_adapt: bool = False,
        caution: bool = False,
        decoupled_decay: bool = False,
        corrected_weight_decay: bool = False,
        foreach: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class Lars(WithMomentum):
    """LARS (You et al., arXiv 1708.03888), as `timm.optim.Lars`."""

    _spec = "lars"

    def __init__(
        self,
        params: Params,
        lr: Number = 1.0,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        trust_coeff: float = 0.001,
        eps: float = 1e-8,
        trust_clip: bool = False,
        always_adapt: bool = False,
        foreach: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _translate(self, group: Group) -> Group:
        return super()._translate(group) | {"decays": bool(group.get("weight_decay", 0) != 0)}


class Lion(_LikeTimm):
    """Lion (Chen et al., arXiv 2302.06675), as `timm.optim.Lion`."""

    _spec = "lion"
    _unsaved_step = 1

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        caution: bool = False,
        corrected_weight_decay: bool = False,
        maximize: bool = False,
        foreach: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class Adan(_LikeTimm):
    """Adan (Xie et al., arXiv 2208.06677), as `timm.optim.Adan`."""

    _spec = "adan"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float, float] = (0.98, 0.92, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        no_prox: bool = False,
        caution: bool = False,
        foreach: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def restart_opt(self) -> None:
        """Forget the moments and the count of steps. Master weights stay."""
        for entry in self.state.values():
            for name in entry.keys() - MASTERS:
                del entry[name]


class CautiousAdamW(_LikeTimm):
    """Cautious AdamW (Liang et al., arXiv 2411.16085), which is timm's "cadamw".

    The signature is that of `timm.optim.AdamWLegacy`, with `caution` on.
    """

    _spec = "cautious_adamw"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        caution: bool = True,
        corrected_weight_decay: bool = False,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        clipping_threshold: float | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _translate(self, group: Group) -> Group:
        return super()._translate(group) | {"clipped": group.get("clipping_threshold") is not None}
