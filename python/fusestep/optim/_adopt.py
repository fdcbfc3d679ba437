"""ADOPT, with the signature of the package torch-adopt."""

from typing import Any

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._settings import Group


class ADOPT(FusedOptimizer):
    """ADOPT (Taniguchi et al., arXiv 2411.02853). `foreach` and `fused` change nothing.

    The original's `clip_lambda` is a function, `lambda step: step**0.25`. A kernel cannot call one,
    so here it is that power, or None for no clipping.
    """

    _spec = "adopt"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.9999),
        eps: float = 1e-6,
        clip_lambda: float | None = 0.25,
        weight_decay: float = 0.0,
        decouple: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _translate(self, group: Group) -> Group:
        power = group.get("clip_lambda", 0.25)
        if callable(power):
            raise NotImplementedError(
                "clip_lambda cannot be a function; for `lambda step: step**x`, pass the number x"
            )
        return group | {"clipped": False, "clip_lambda": 0} if power is None else group

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # timm's Adopt has the same state, with other words for its settings.
        groups = checkpoint["param_groups"]
        words = {"clip_exp": "clip_lambda", "decoupled": "decouple"}
        groups = [{words.get(key, key): value for key, value in g.items()} for g in groups]
        return checkpoint | {"param_groups": groups}
