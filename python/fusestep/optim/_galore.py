"""AdamW on gradients projected to a low rank."""

from typing import Any

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import FusedOptimizer, Params


class GaLoreAdamW(FusedOptimizer):
    """GaLore (Zhao et al., arXiv 2403.03507).

    A tensor is projected if it has two axes that both exceed `rank`; any other takes plain AdamW.
    The paper's own package corresponds to `shorter_side=True, keep_moments=True`.
    """

    _spec = "galore"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        rank: int = 128,
        update_proj_gap: int = 200,
        scale: float = 0.25,
        *,
        shorter_side: bool = False,
        keep_moments: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))
