"""What a function under `@fusestep.rule` is written with.

Beside the names defined here, this module has each of the dialect's built-in functions, such as
`sqrt`, `select` and `mean(x, over="row")`, and each shared one, such as `ema` and `bias`. They come
from the compiler, and `dir(fusestep.ops)` lists them.
"""

from __future__ import annotations

import dis
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from fusestep import _advice, _places, _tracer, _values, _writer
from fusestep._errors import suggest as _suggest
from fusestep._values import State, Value

__all__ = [
    "State",
    "Value",
    "hyper",
    "include",
    "option",
    "repeat",
    "require",
    "size",
    "state",
    "tabulate",
    "trait",
]

_REDUCTIONS = ("sum", "mean", "max", "min", "quantile")

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Places and explains a call with the wrong arguments, like any other mistake in a rule."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise _places.here().error(f"{error}; ops.{function.__name__} takes {names}") from None
        return function(*args, **keywords)

    return checked


@_checked
def hyper(default: float | tuple[float | None, ...] | None, within: str) -> Any:
    """As an argument's default: a hyperparameter that must lie in a range, such as "[0, 1)"."""
    return _tracer.Hyper(default, within)


@_checked
def option(default: int) -> Any:
    """As an argument's default: a whole number, of which each setting gets its own kernel."""
    return _tracer.Option(default)


@_checked
def state(
    name: str,
    extent: str = "element",
    *,
    nonnegative: bool = False,
    precise: bool | Value = False,
    window: int | Value | None = None,
    shape: tuple[int | Value, int | Value] | None = None,
    when: bool | Value = True,
) -> State:
    """A value that lasts from one step to the next, and is zero at first. Assign its `next`.

    `extent` may also be "row", "column", "matrix", "tensor" or "group". `nonnegative` lets a format
    spend no bit on the sign, and `precise` keeps f32 whatever the format. A `window` holds so many
    truths. `shape` gives the rows and columns of each matrix, with 0 for the weight's own. The
    state exists only `when` a condition holds. Options and traits may decide all but `nonnegative`.
    """
    named = _values.named
    parts: list[str | _values.Node | float] = [
        f"optim.state {_quoted(name)} : {_extent(extent)}",
        ", nonnegative" if nonnegative else "",
    ]
    if isinstance(precise, Value):
        parts += [", precise(", named(precise), ")"]
    elif precise:
        parts.append(", precise")
    if window is not None:
        parts += [", window ", named(window, "length")]
    if shape is not None:
        if not isinstance(shape, tuple | list) or len(shape) != 2:
            raise _places.here().error("expected shape=(rows, columns)")
        parts += [", shape(", named(shape[0], "rows"), ", ", named(shape[1], "columns"), ")"]
    if when is not True:
        parts += [" if ", named(when, "kept")]
    result = State(_values.Node(default_name=name))
    _declare(parts, result).states.append(result)
    return result


@_checked
def trait(name: str) -> Value:
    """A fact about the weight to branch on: "axes", "aspect", "epsilon" or "exceeds OPTION"."""
    result = Value(_values.Node(default_name=name))
    _declare([f"optim.trait {_quoted(name)}"], result)
    return result


@_checked
def require(condition: Value | bool, message: str) -> None:
    """Refuse hyperparameters and options for which `condition` does not hold."""
    _declare(["optim.require ", _values.operand(condition), f",\n{_quoted(message)}"])


@_checked
def size(extent: str) -> Value:
    """The number of elements in a "tensor", "matrix", "row" or "column"."""
    return _values.apply("size", detail=_extent(extent))


@_checked
def repeat(count: int | Value, function: Callable[[Value], Value], x: Value | float) -> Value:
    """`x` put through `function` `count` times, which may depend on options and traits."""
    return _values.apply("repeat", count, _tracer.call(function, x))


@_checked
def tabulate(length: int, function: Callable[[Value], Value], index: Value) -> Value:
    """`function(index)`, from a table of its first `length` values that the compiler works out."""
    return _values.apply("tabulate", length, _tracer.call(function, index))


@_checked
def include(path: str | os.PathLike[str]) -> Any:
    """Bring in a spec file's formats, and return an object that has its functions.

    A relative path starts from the Python file that makes this call.
    """
    place = _places.here()
    whole = os.path.abspath(os.path.join(os.path.dirname(place.file), path))
    _tracer.current().includes[whole] = place
    return _Function("", included=True)


class _Function:
    """A function by its name, or the part of a name before a dot."""

    def __init__(self, name: str, included: bool = False) -> None:
        self.__name__, self._included = name, included

    def __call__(self, *args: Value | float, over: str | None = None, **others: object) -> Value:
        name = self.__name__
        if others:
            raise _places.here().error(
                f"'{name}' takes no keyword '{next(iter(others))}'; only a reduction takes one, "
                'as in ops.mean(x, over="row")'
            )
        if over is not None and (self._included or name not in _REDUCTIONS):
            raise _places.here().error(
                f"'{name}' takes no `over`; only {', '.join(_REDUCTIONS)} do, "
                'as in ops.sqrt(ops.sum(x * x, over="row"))'
            )
        library = "" if self._included else _advice.functions().get(name)
        detail = "" if over is None else f" over {_extent(over)}"
        op = name if library == "" and not self._included else "@" + name
        return _values.apply(op, *args, detail=detail, library=library or "")

    def __getattr__(self, name: str) -> _Function:
        whole = f"{self.__name__}.{name}".lstrip(".")
        if name.startswith("_"):
            raise AttributeError(name)
        return _Function(whole, included=True) if self._included else _find(whole)

    def __repr__(self) -> str:
        return f"<traced function {self.__name__}>"


def _find(name: str) -> _Function:
    if any(f"{known}.".startswith(f"{name}.") for known in _advice.functions()):
        return _Function(name)
    remedy = _advice.equivalent_of(name) or _suggest(name, {*__dir__(), *_advice.functions()})
    raise AttributeError(f"fusestep.ops has no '{name}'{remedy}")


def _declare(parts: list[str | _values.Node | float], *results: Value) -> _values.Trace:
    trace = _tracer.current()
    trace.statements.append(_values.Statement([value._node for value in results], parts))
    return trace


def _quoted(text: object) -> str:
    if not isinstance(text, str):
        raise _places.here().error(f"expected a string, found {text!r}")
    return _writer.quoted(text)


def _extent(word: object) -> str:
    if not isinstance(word, str) or not (word.isascii() and word.isalpha()):
        raise _places.here().error(f'expected an extent, such as "row", found {word!r}')
    return word


def __getattr__(name: str) -> Callable[..., Value]:
    try:
        return _find(name)
    except AttributeError as error:
        # `from ... import` would put a message of its own in place of an AttributeError's.
        frame = sys._getframe(1)
        if dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM":
            raise ImportError(str(error), name=__name__) from None
        raise


def __dir__() -> list[str]:
    return sorted({*__all__, *(name.partition(".")[0] for name in _advice.functions())})
