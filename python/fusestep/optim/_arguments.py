"""Lets a constructor name each of its settings once, in its signature."""

from typing import Any

import torch

from fusestep.optim._base import Params
from fusestep.optim._settings import Group

Number = float | torch.Tensor


def arguments(scope: dict[str, Any], **more: Any) -> tuple[Params, Group, Group]:
    """What `FusedOptimizer` takes, from the `locals()` of a constructor that has none of its own.

    Each argument between `params` and `**common` is a setting, and so are `more`.
    """
    # Python adds `__class__`, and debuggers add names like it.
    own = {name: value for name, value in scope.items() if not name.startswith("_")}
    settings = {k: v for k, v in own.items() if k not in ("self", "params", "common")}
    return scope["params"], settings | more, scope["common"]
