"""A compiler for neural-network optimizers. `fusestep.optim` has the classes for PyTorch."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from fusestep import _errors, _native
from fusestep._errors import SpecError

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

    from torch.optim import Optimizer

    from fusestep.optim._loaded import OwnOptimizer

__all__ = ["SpecError", "arrays", "load", "ops", "optim", "rule"]
__version__ = _native.version()


def load(path: str | os.PathLike[str]) -> type[Optimizer]:
    """Make a `torch.optim.Optimizer` subclass from a spec's file or text, or a rule's name.

    Its constructor takes the parameters, then the spec's hyperparameters in order, and as
    keywords the spec's options and those common to `fusestep.optim`.
    """
    from fusestep._rule import Rule
    from fusestep.optim._loaded import class_for

    return class_for(Rule(os.fspath(path)))


def rule(function: Callable[..., object]) -> type[OwnOptimizer]:
    """Make a `torch.optim.Optimizer` subclass from a function that returns the next weight.

    The function takes the weight, its gradient and, if it wants, the step number `t`. Its other
    arguments become the constructor's: a number, a tuple or None is a hyperparameter, and a bool is
    an option. It runs once, on traced values, and is written with `fusestep.ops`. The class has the
    keywords common to `fusestep.optim`, and its `spec` is the text of an equivalent spec file.
    """
    from fusestep._tracer import trace

    traced = trace(function)
    from fusestep.optim._loaded import class_for

    result = class_for(traced)
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(result, name, getattr(function, name))
    return result


def __getattr__(name: str) -> ModuleType:
    # Only the adapter imports torch, and only once it is wanted.
    if name in ("arrays", "ops", "optim"):
        return importlib.import_module(f"fusestep.{name}")
    raise AttributeError(
        f"module 'fusestep' has no attribute {name!r}{_errors.suggest(name, __all__)}"
    )
