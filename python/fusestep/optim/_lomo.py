"""Low-memory optimization."""

from typing import Any

from fusestep.optim._base import FusedOptimizer, Params


class LoMo(FusedOptimizer):
    """Gradient descent inside backward, with no state (Lv et al., arXiv 2306.09782).

    Each backward pass is a whole step, so `step()` need not be called.
    """

    _spec = "lomo"
    _needs_step = False

    def __init__(
        self, params: Params, lr: float = 1e-3, weight_decay: float = 0.0, **common: Any
    ) -> None:
        settings = dict(lr=lr, weight_decay=weight_decay)
        super().__init__(params, settings, {"in_backward": True} | common)
