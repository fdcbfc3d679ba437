"""Automagic3 and Automagic4 of ostris/ai-toolkit, with their signatures."""

import statistics
from collections.abc import Iterable
from typing import Any

import torch

from fusestep.optim._arguments import arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._settings import STORAGE_DEFAULTS, Group


def _rate_of(group: Group) -> float:
    rate = float(group["rate"]) or float(group["starting_lr"])
    return min(max(rate, float(group["min_lr"])), float(group["max_lr"]))


class _Automagic(FusedOptimizer):
    """A group's `lr` is read once, into `starting_lr`. From there the rule adapts its `rate`."""

    _owns_gradients = True

    def __init__(self, params: Params, settings: Group, common: Group) -> None:
        defaults = {"in_backward": settings.pop("fused"), "rounding": "stochastic"}
        super().__init__(params, settings, defaults | common)

    def _begin(self, group: Group) -> None:
        super()._begin(group)
        lr = group["lr"]
        group["starting_lr"] = lr.detach().clone() if isinstance(lr, torch.Tensor) else lr
        group["in_backward"] = group.pop("fused", group["in_backward"])

    def _translate(self, group: Group) -> Group:
        if group.get("fused", group["in_backward"]) != group["in_backward"]:
            raise ValueError(
                "'fused' is read only when a group is added; set 'in_backward' instead"
            )
        return group | {"lr": group.get("starting_lr", group["lr"])}

    def _kept_on_load(self, group: Group, saved: Group) -> Iterable[str]:
        # Storage that was left open follows the checkpoint, as in every class.
        settings = self.defaults.keys() - {*STORAGE_DEFAULTS, "master_weights"}
        return settings.union(super()._kept_on_load(group, saved))

    def get_learning_rates(self) -> list[float]:
        """Each group's present rate. This waits for a GPU."""
        return list(map(_rate_of, self.param_groups))

    def get_avg_learning_rate(self) -> float:
        """The mean of the groups' rates."""
        return statistics.fmean(self.get_learning_rates())


class Automagic3(_Automagic):
    """Raises a group's rate while its updates keep their signs, and lowers it as they flip.

    `fused` is the default for `in_backward`. Either way a gradient is released once it is used.
    """

    _spec = "automagic3"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-6,
        min_lr: float = 1e-8,
        max_lr: float = 1e3,
        beta2: float = 0.999,
        eps: float = 1e-30,
        clip_threshold: float = 1.0,
        weight_decay: float = 0.0,
        polarity_history: int = 8,
        fused: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))


class Automagic4(_Automagic):
    """Like Automagic3, but counts every flip, and damps the elements with the largest gradients.

    A group's first step only measures its gradients, and moves no weight.
    """

    _spec = "automagic4"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-6,
        min_lr: float = 1e-8,
        max_lr: float = 1e3,
        beta2: float = 0.999,
        eps: float = 1e-30,
        clip_threshold: float = 1.0,
        weight_decay: float = 0.0,
        polarity_history: int = 8,
        fused: bool = True,
        sensitivity_quantile: float = 0.9,
        step_target: float = 0.1,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))
