"""Optimizer classes made from spec files and traced functions."""

import inspect
import keyword
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex

from fusestep._errors import SpecError
from fusestep._rule import Rule
from fusestep.optim._base import FusedOptimizer
from fusestep.optim._settings import COMMON_DEFAULTS, FIXED


class OwnOptimizer(FusedOptimizer):
    spec: ClassVar[str]
    """What a traced function came to, as a spec file would hold it."""

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...


_classes: "weakref.WeakValueDictionary[Rule, type[OwnOptimizer]]" = weakref.WeakValueDictionary()


def class_for(rule: Rule) -> type[OwnOptimizer]:
    if known := _classes.get(rule):
        return known
    origin = rule.source if rule.spec is None else rule.name
    for name in rule.group_states:
        if name in ("params", "param_names", *rule.defaults(), *COMMON_DEFAULTS):
            raise SpecError(
                f"{origin}: the group state '{name}' needs another name, since a parameter "
                "group holds a setting under that one"
            )
    for name in rule.defaults():
        if keyword.iskeyword(name) or name in (*FIXED, "capturable"):
            raise SpecError(f"{origin}: the setting '{name}' needs another name in a Python class")
    signature = _signature(rule)

    class Loaded(OwnOptimizer):
        _spec = rule
        __signature__ = signature

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            settings = bound.arguments
            params, common = settings.pop("params"), settings.pop("fusestep_common")
            super().__init__(params, dict(settings), common)

        def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
            # This class cannot be imported by name, so a pickle holds its rule.
            if type(self) is Loaded:
                return _blank, (rule,), self.__getstate__()
            return super().__reduce_ex__(protocol)

    Loaded.__name__ = Loaded.__qualname__ = rule.name
    Loaded.__doc__ = rule.title
    if rule.spec is not None:
        Loaded.spec = rule.spec
    _classes[rule] = Loaded
    return Loaded


def _blank(rule: Rule) -> FusedOptimizer:
    return object.__new__(class_for(rule))


def _signature(rule: Rule) -> inspect.Signature:
    Parameter = inspect.Parameter
    defaults = rule.defaults()
    # A traced function's arguments keep their order. A spec's options are keywords.
    order = rule.order or list(rule.hypers)
    declared = [
        *(Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, default=defaults[n]) for n in order),
        *(
            Parameter(n, Parameter.KEYWORD_ONLY, default=v)
            for n, v in defaults.items()
            if n not in order
        ),
    ]
    params = Parameter("params", Parameter.POSITIONAL_OR_KEYWORD)
    return inspect.Signature(
        [params, *declared, Parameter("fusestep_common", Parameter.VAR_KEYWORD)]
    )
