"""The classes of `timm.optim`, with their signatures."""

from typing import Any

import torch

from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._settings import Group


class Lamb(FusedOptimizer):
    """LAMB (You et al., arXiv 1904.00962), as `timm.optim.Lamb`. `foreach` changes nothing."""

    _spec = "lamb"

    def __init__(
        self,
        params: Params,
        lr: float | torch.Tensor = 1e-3,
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
        settings = dict(
            lr=lr,
            bias_correction=bias_correction,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            grad_averaging=grad_averaging,
            trust_clip=trust_clip,
            always_adapt=always_adapt,
            caution=caution,
            decoupled_decay=decoupled_decay,
            corrected_weight_decay=corrected_weight_decay,
            # A scheduler changes a tensor in place.
            max_lr_snapshot=lr.detach().to("cpu", copy=True) if torch.is_tensor(lr) else lr,
            foreach=foreach,
        )
        super().__init__(params, settings, common | {"max_grad_norm": max_grad_norm})

    def _translate(self, group: Group) -> Group:
        corrected = group.get("corrected_weight_decay")
        return group | {"max_lr": group["max_lr_snapshot"] if corrected else None}

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # timm counts steps for each group.
        groups = [dict(group) for group in checkpoint["param_groups"]]
        state = dict(checkpoint["state"])
        for group in groups:
            if (step := group.pop("step", None)) is not None:
                state |= {k: {"step": step} | state[k] for k in group["params"] if state.get(k)}
        return checkpoint | {"state": state, "param_groups": groups}
