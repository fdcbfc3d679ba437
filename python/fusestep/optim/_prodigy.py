"""Prodigy, with the signature of the package prodigyopt."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import Closure, FusedOptimizer, Params
from fusestep.optim._engine import Engine
from fusestep.optim._settings import Group, format_of

# Each group works out d for itself, from the same sums, and these would make the results differ.
_SHARED = ("d0", "d_coef", "growth_rate", "beta3")

# Settings with the one value that holds here, and the reason.
_FIXED = {
    "slice_p": (1, "state_format saves memory without leaving elements out"),
    "fsdp_in_use": (False, "a sharded weight must be a DTensor, as with FSDP2"),
    "in_backward": (False, "Prodigy needs every gradient before its first update"),
}


class Prodigy(FusedOptimizer):
    """Prodigy (Mishchenko and Defazio, arXiv 2306.06101).

    All groups share one estimate of the distance to go, which each holds under "d".
    """

    _spec = "prodigy"

    def __init__(
        self,
        params: Params,
        lr: Number = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        beta3: float | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0,
        decouple: bool = True,
        use_bias_correction: bool = False,
        safeguard_warmup: bool = False,
        d0: float = 1e-6,
        d_coef: float = 1.0,
        growth_rate: float = math.inf,
        fsdp_in_use: bool = False,
        slice_p: int = 1,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _begin(self, group: Group) -> None:
        super()._begin(group)
        if group is not self.param_groups[0]:
            self._share(self.param_groups[0], group)
        elif isinstance(group["d0"], float):
            group["d"].fill_(group["d0"])
            group["d_max"].fill_(group["d0"])

    def _share(self, source: Group, target: Group) -> None:
        for name in self._rule.group_states:
            target[name] = torch.as_tensor(source[name], dtype=torch.float64).clone()

    def _translate(self, group: Group) -> Group:
        for name, (only, reason) in _FIXED.items():
            if group.get(name, only) != only:
                raise NotImplementedError(f"{name}={group[name]!r} is not supported: {reason}")
        if self._has_f16_state(group, group["params"]):
            raise ValueError(
                "state_format cannot be 'f16': Prodigy's state is scaled by d, so it would vanish "
                "and the steps explode; use 'bf16'"
            )
        return group | {"buffered": not (_has_betas(group) and group["betas"][0] == 0)}

    def _has_f16_state(self, group: Group, weights: Iterable[torch.Tensor]) -> bool:
        formats = {format_of(group.get("state_format"), s.name) for s in self._rule.states}
        return "f16" in formats or (
            "weight" in formats and any(weight.dtype == torch.float16 for weight in weights)
        )

    def _kept_on_load(self, group: Group, saved: Group) -> list[str]:
        # A checkpoint with such state opens, in the optimizer's own format.
        widened = ["state_format"] if self._has_f16_state(saved, group["params"]) else []
        return [*super()._kept_on_load(group, saved), *widened]

    def _configure(self, engine: Engine, groups: Sequence[Group]) -> None:
        super()._configure(engine, groups)
        for number, group in enumerate(groups[1:], start=1):
            first = _shared_settings(groups[0])
            for name, value in _shared_settings(group).items():
                if value != first[name]:
                    raise ValueError(
                        f"group {number}: {name} is {value}, and in group 0 {first[name]}; "
                        "all groups share d, so they must agree on it"
                    )

    def _step(
        self, closure: Closure | None, copies: list[torch.Tensor] | None = None
    ) -> float | None:
        loss = super()._step(closure, copies)
        # A group with no gradients takes no part in a step, and must not fall behind.
        idle = [group for group in self.param_groups if _is_idle(group)]
        if source := next((group for group in self.param_groups if not _is_idle(group)), None):
            for group in idle:
                self._share(source, group)
        return loss

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        groups = [{"d_denom": 0, "d_hat": 0} | group for group in checkpoint["param_groups"]]
        state = {key: dict(entry) for key, entry in checkpoint["state"].items()}
        for entry in state.values():
            if not all(torch.is_tensor(entry.get(name)) for name in ("exp_avg_sq", "s", "p0")):
                continue
            # The original flattens both, and keeps one zero for a weight that began as zeros.
            like = entry["exp_avg_sq"]
            for name in ("s", "p0"):
                if entry[name].numel() == like.numel():
                    entry[name] = entry[name].reshape(like.shape)
                elif entry[name].ndim == 0:
                    entry[name] = entry[name].expand(like.shape)
        return checkpoint | {"state": state, "param_groups": groups}


def _has_betas(group: Group) -> bool:
    return isinstance(group.get("betas"), Sequence) and len(group["betas"]) > 0


def _shared_settings(group: Group) -> Group:
    settings = {name: group.get(name) for name in _SHARED}
    return settings | ({"betas[1]": group["betas"][1]} if group.get("beta3") is None else {})


def _is_idle(group: Group) -> bool:
    return not any(weight.grad is not None and weight.numel() for weight in group["params"])
