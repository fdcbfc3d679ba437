"""DeepSpeed's CPU Adam, with its signature."""

from collections.abc import Iterable
from typing import Any

import torch

from fusestep.optim._arguments import arguments
from fusestep.optim._base import Closure, FusedOptimizer, Params
from fusestep.optim._settings import Group

Copies = torch.Tensor | Iterable["Copies"]


class CPUAdam(FusedOptimizer):
    """Stands in for `deepspeed.ops.adam.DeepSpeedCPUAdam`, and honours `amsgrad`.

    Without `fp32_optimizer_states`, the moments have the weight's type.
    """

    _spec = "adamw"

    def __init__(
        self,
        model_params: Params,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        adamw_mode: bool = True,
        fp32_optimizer_states: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals() | {"params": model_params}, "model_params"))

    def _default_format(self, group: Group) -> str:
        return "f32" if group.get("fp32_optimizer_states", True) else "weight"

    def step(  # type: ignore[override]
        self, closure: Closure | None = None, fp16_param_groups: Copies | None = None
    ) -> float | None:
        """Step, and write the new weights into `fp16_param_groups` in the same sweep.

        That holds one f16 or bf16 tensor for each parameter, in a list for each group. With one
        group, or one parameter, the outer lists may be left out.
        """
        if fp16_param_groups is None:
            return self._step(closure)
        return self._step(closure, self._flatten(fp16_param_groups))

    def _flatten(self, copies: Copies) -> list[torch.Tensor]:
        outer: list[Any] = [copies] if isinstance(copies, torch.Tensor) else list(copies)
        if outer and all(isinstance(item, torch.Tensor) for item in outer):
            outer = [outer]
        nested: list[list[Any]] = [list(group) for group in outer]
        found = [len(group) for group in nested]
        wanted = [len(group["params"]) for group in self.param_groups]
        if found != wanted:
            raise ValueError(
                f"fp16_param_groups has groups of {found} tensors; expected groups of {wanted}"
            )
        for number, group in enumerate(nested):
            for position, copy in enumerate(group):
                if getattr(copy, "dtype", None) not in (torch.float16, torch.bfloat16):
                    raise ValueError(
                        f"parameter {position} of group {number}: fp16_param_groups must hold a "
                        f"float16 or bfloat16 tensor, found {getattr(copy, 'dtype', copy)}"
                    )
        return [copy for group in nested for copy in group]
