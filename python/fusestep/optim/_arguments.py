"""Lets a constructor name each of its settings once, in its signature."""

from typing import Any

import torch

from fusestep.optim._base import Params
from fusestep.optim._settings import COMMON_DEFAULTS, Group

Number = float | torch.Tensor


def arguments(scope: dict[str, Any], *used: str, **more: Any) -> tuple[Params, Group, Group]:
    """What `FusedOptimizer` takes, from the `locals()` of a constructor.

    Beside `params` and `common`, each local is a setting or a common keyword, unless the
    constructor has `used` it up. `more` are further settings.
    """
    # Python adds `__class__`, and debuggers add names like it.
    own = {k: v for k, v in scope.items() if not k.startswith("_") and k not in ("self", *used)}
    params, common = own.pop("params"), own.pop("common")
    common |= {name: own.pop(name) for name in COMMON_DEFAULTS if name in own}
    return params, own | more, common
