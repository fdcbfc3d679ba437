"""Optimizer classes made from spec files."""

import inspect
import weakref
from typing import Any, SupportsIndex

from fusestep._errors import SpecError
from fusestep._rule import Rule
from fusestep.optim._base import FusedOptimizer
from fusestep.optim._settings import COMMON_DEFAULTS

_classes: "weakref.WeakValueDictionary[Rule, type[FusedOptimizer]]" = weakref.WeakValueDictionary()


def class_for(rule: Rule) -> type[FusedOptimizer]:
    if known := _classes.get(rule):
        return known
    for name in rule.group_states:
        if name in ("params", "param_names", *rule.defaults(), *COMMON_DEFAULTS):
            raise SpecError(
                f"{rule.source}: the group state '{name}' needs another name, since a parameter "
                "group holds a setting under that one"
            )
    signature = _signature(rule)

    class Loaded(FusedOptimizer):
        _spec = rule
        __signature__ = signature

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            settings = bound.arguments
            params, common = settings.pop("params"), settings.pop("fusestep_common")
            super().__init__(params, dict(settings), common)

        def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
            # This class cannot be imported by name, so a pickle names its spec file.
            if type(self) is Loaded:
                return _blank, (rule,), self.__getstate__()
            return super().__reduce_ex__(protocol)

    Loaded.__name__ = Loaded.__qualname__ = rule.name
    Loaded.__doc__ = rule.title
    _classes[rule] = Loaded
    return Loaded


def _blank(rule: Rule) -> FusedOptimizer:
    return object.__new__(class_for(rule))


def _signature(rule: Rule) -> inspect.Signature:
    Parameter = inspect.Parameter
    declared = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY if name in rule.options else Parameter.POSITIONAL_OR_KEYWORD,
            default=default,
        )
        for name, default in rule.defaults().items()
    ]
    params = Parameter("params", Parameter.POSITIONAL_OR_KEYWORD)
    return inspect.Signature(
        [params, *declared, Parameter("fusestep_common", Parameter.VAR_KEYWORD)]
    )
