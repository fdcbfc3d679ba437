"""CAME, with the signature of the package came-pytorch."""

from typing import Any

import torch

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._engine import Entry

# The axis that the original drops from each factor.
_DROPPED = {"_row": -1, "_col": -2}


class CAME(FusedOptimizer):
    """CAME (Luo et al., arXiv 2307.02047). As in the original, `lr` must be given."""

    _spec = "came"

    def __init__(
        self,
        params: Params,
        lr: Number | None = None,
        eps: tuple[float, float] = (1e-30, 1e-16),
        clip_threshold: float = 1.0,
        betas: tuple[float, float, float] = (0.9, 0.999, 0.9999),
        weight_decay: float = 0.0,
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        return checkpoint | {"state": {k: _upgraded(v) for k, v in checkpoint["state"].items()}}


def _upgraded(entry: Entry) -> Entry:
    # The original keeps the weight's "RMS", and never uses it.
    entry = {name: value for name, value in entry.items() if name != "RMS"}
    for name, value in entry.items():
        if name[-4:] in _DROPPED and torch.is_tensor(value) and value.ndim:
            entry[name] = value.unsqueeze(_DROPPED[name[-4:]])
    return entry
