"""A compiler for neural-network optimizers. `fusestep.optim` has the classes for PyTorch."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from fusestep import _native
from fusestep._errors import SpecError

if TYPE_CHECKING:
    from types import ModuleType

    from torch.optim import Optimizer

__all__ = ["SpecError", "load", "optim"]
__version__ = _native.version()


def load(path: str | os.PathLike[str]) -> type[Optimizer]:
    """Make a `torch.optim.Optimizer` subclass from a spec file or a shipped rule's name.

    Its constructor takes the parameters, then the spec's hyperparameters in order, and as
    keywords the spec's options and those common to `fusestep.optim`.
    """
    from fusestep._rule import Rule
    from fusestep.optim._loaded import class_for

    return class_for(Rule(os.fspath(path)))


def __getattr__(name: str) -> ModuleType:
    # Only the adapter imports torch, and only once it is wanted.
    if name == "optim":
        return importlib.import_module("fusestep.optim")
    raise AttributeError(f"module 'fusestep' has no attribute {name!r}")
