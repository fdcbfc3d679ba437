"""Schedule-free AdamW, with the signature of the package schedulefree."""

from typing import Any

import torch

from fusestep._rule import shipped
from fusestep.optim import _tensors
from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import Closure, FusedOptimizer, Params
from fusestep.optim._engine import Engine, Entry, Holdings
from fusestep.optim._settings import PLACEMENT_DEFAULTS, Group

# What decides where `z` is, and whether the weight has a master.
_STORAGE = (*PLACEMENT_DEFAULTS, "master_weights", "flatten_from")


class AdamWScheduleFree(FusedOptimizer):
    """Schedule-free AdamW (Defazio et al., arXiv 2405.15682). `foreach` changes nothing.

    Call `train()` before training, and `eval()` before evaluating or saving the model.
    """

    _spec = "adamw_schedule_free"
    _original_counts_steps = False

    def __init__(
        self,
        params: Params,
        lr: Number = 0.0025,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        warmup_steps: int = 0,
        r: float = 0.0,
        weight_lr_power: float = 2.0,
        foreach: bool | None = True,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals(), train_mode=False))

    def train(self) -> None:
        """Move the weights to where gradients are taken, unless they are there."""
        self._enter(training=True)

    def eval(self) -> None:
        """Move the weights to their average, unless they are there."""
        self._enter(training=False)

    def _enter(self, *, training: bool) -> None:
        engine = self._current_engine()
        moving = [group for group in self.param_groups if group["train_mode"] != training]
        groups: list[Group] = [
            {name: group[name] for name in _STORAGE if name in group}
            | {"params": [], "beta": group["betas"][0], "train_mode": training}
            for group in self.param_groups
        ]
        state: dict[torch.Tensor, Entry] = {}
        for index in engine.distinct:
            weight, number = engine.slots[index].tensor, engine.slots[index].group
            started = "z" in self.state.get(weight, {})
            if not started or self.param_groups[number]["train_mode"] == training:
                continue
            engine.bind_weight(index)
            entry = self._provide(engine, index)
            # Only a weight with a gradient is stepped, and its own must be left alone.
            alias = weight.detach()
            alias.grad = alias.detach()
            groups[number]["params"].append(alias)
            count = _tensors.settle(entry["step"], weight, engine.layout(index)["step"], copy=True)
            state[alias] = entry | {"step": count}

        mover = Engine(shipped("common/schedule_free"), groups)
        for number, group in enumerate(groups):
            mover.configure(number, group, "f32")
        mover.step(Holdings(groups, state, lambda _, index: state[mover.slots[index].tensor]))
        for group in moving:
            group["train_mode"] = training

    def _begin(self, group: Group) -> None:
        super()._begin(group)
        group["train_mode"] = self.param_groups[0]["train_mode"]

    def _refuse_outside_training(self) -> None:
        if not all(group["train_mode"] for group in self.param_groups):
            raise RuntimeError(
                "the weights are set for evaluation; call `optimizer.train()` before training"
            )

    def _step(
        self, closure: Closure | None, copies: list[torch.Tensor] | None = None
    ) -> float | None:
        self._refuse_outside_training()
        return super()._step(closure, copies)

    def _step_param(self, engine: Engine, index: int) -> None:
        self._refuse_outside_training()
        super()._step_param(engine, index)

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # The original counts steps for each group. A parameter's count only says that it has begun.
        state = {k: {"step": 1} | entry for k, entry in checkpoint["state"].items() if entry}
        return checkpoint | {"state": state}
