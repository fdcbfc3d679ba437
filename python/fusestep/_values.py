"""The values that a traced function computes with. Each records how it was made."""

from __future__ import annotations

import contextvars
import itertools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn, TypeAlias

from fusestep import _advice
from fusestep._places import Place, here, users_frames

Operand: TypeAlias = "Value | float"

_serials = itertools.count()


@dataclass(eq=False)
class Node:
    """An operator or a function with its arguments; with no `op`, something declared."""

    op: str = ""
    args: tuple[Node | float, ...] = ()
    detail: str = ""
    """What follows the arguments, such as " over row"."""
    place: Place = field(default_factory=here)
    name: str = ""
    """Of the first Python variable that held it."""
    default_name: str = "x"
    library: str = ""
    """The file that defines the function."""
    body: Body | None = None
    """The function itself, if it was traced."""
    optional: bool = False
    """It is a hyperparameter that may be None."""
    serial: int = field(default_factory=_serials.__next__)


@dataclass(eq=False)
class Body:
    name: str
    arguments: list[Node]
    result: Node | float


@dataclass(eq=False)
class Statement:
    """One operation of the rule. Each part is text, or a value to refer to."""

    results: list[Node]
    parts: list[str | Node | float]
    place: Place = field(default_factory=here)
    serial: int = field(default_factory=_serials.__next__)


@dataclass
class Trace:
    """What a rule's function has declared so far."""

    caller: FrameType
    statements: list[Statement] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    includes: dict[str, Place] = field(default_factory=dict)
    frames: dict[FrameType, None] = field(default_factory=dict)
    """The rule's own, and then those of its helpers."""

    def read_names(self, finished: bool = False) -> None:
        """Give values the names of the variables that now hold them."""
        running = dict.fromkeys(reversed(list(users_frames(until=self.caller))))
        self.frames |= running
        for index, frame in enumerate(self.frames if finished else running):
            # A helper's arguments would give names to what its caller wrote in line.
            skipped = frame.f_code.co_varnames[: frame.f_code.co_argcount] if index else ()
            for name, value in frame.f_locals.items():
                if isinstance(value, Value) and name not in skipped:
                    value._node.name = value._node.name or name


active: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


def operand(value: object) -> Node | float:
    if isinstance(value, Value):
        return value._node
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value)
    found = (
        repr(value) if value is None or isinstance(value, float) else f"a {type(value).__name__}"
    )
    remedy = "; test an optional hyperparameter with ops.given(x)" if value is None else ""
    raise here().error(f"expected a traced value or a number, found {found}{remedy}")


def apply(op: str, *args: object, **fields: Any) -> Value:
    return Value(Node(op, tuple(map(operand, args)), **fields))


def named(value: object, name: str = "x") -> Node:
    """For where a spec cannot have a bare number."""
    node = operand(value)
    return node if isinstance(node, Node) else Node("constant", (node,), default_name=name)


def _method(op: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: apply(op, b, a) if reflected else apply(op, a, b)


def _both_ways(op: str) -> tuple[Callable[[Value, Operand], Value], ...]:
    return _method(op), _method(op, reflected=True)


class Value:
    """A number for each element, row or tensor, which is not known until a step runs."""

    __slots__ = ("_node",)
    __module__ = "fusestep.ops"

    def __init__(self, node: Node) -> None:
        self._node = node
        if trace := active.get():
            trace.read_names()

    __add__, __radd__ = _both_ways("+")
    __sub__, __rsub__ = _both_ways("-")
    __mul__, __rmul__ = _both_ways("*")
    __truediv__, __rtruediv__ = _both_ways("/")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("and")
    __or__, __ror__ = _both_ways("or")
    __lt__, __le__, __gt__, __ge__ = map(_method, ("<", "<=", ">", ">="))

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        return apply("==", self, other)

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __floordiv__(self, other: Operand) -> Value:
        return apply("floor", self / other)

    def __rfloordiv__(self, other: float) -> Value:
        return apply("floor", other / self)

    def __mod__(self, other: Operand) -> Value:
        return self - other * (self // other)

    def __rmod__(self, other: float) -> Value:
        return other - self * (other // self)

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return apply("-", self)

    def __invert__(self) -> Value:
        return apply("not", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __round__(self, digits: object = None) -> Value:
        if digits is not None:
            raise here().error("round takes no digits here; write round(100 * x) / 100")
        return apply("round", self)

    @property
    def T(self) -> Value:
        """The transpose of each matrix."""
        return apply("transpose", self)

    def __deepcopy__(self, memo: dict[int, object]) -> Value:
        return self

    def __repr__(self) -> str:
        return f"<traced value from {self._node.place.file}:{self._node.place.line}>"

    # The rest cannot be traced.

    def __bool__(self) -> NoReturn:
        raise _advice.no_truth()

    def __float__(self) -> NoReturn:
        raise _advice.no_number()

    __int__ = __trunc__ = __float__

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        raise _advice.no_number()

    # NumPy's scalars then leave arithmetic to this class.
    __array_priority__ = 1000

    def __index__(self) -> NoReturn:
        raise here().error(
            "a traced value cannot count or index in Python; for a loop, write "
            "ops.repeat(count, function, x), and for a table ops.lookup(i, a, b, ...)"
        )

    def __len__(self) -> NoReturn:
        raise here().error(f"a traced value has no length{_advice.instead_of('shape')}")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise here().error(
            "a traced value cannot be changed in place; write ops.select(condition, a, b), and "
            "assign a state's next value to its `next`"
        )

    def __getitem__(self, index: object) -> NoReturn:
        raise here().error(
            "a traced value cannot be indexed or iterated over; to reduce it, write "
            'ops.sum(x, over="row"), or likewise mean, max or min'
        )

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], *args: object, **_: object
    ) -> NoReturn:
        name = function.__name__.removeprefix("linalg_")
        raise here().error(
            f"tensors and torch's '{name}' cannot be traced{_advice.instead_of(name)}"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise here().error(f"'.{name}' cannot be traced{_advice.instead_of(name)}")

    @property
    def next(self) -> Value:
        raise here().error("only a state has a `next`; the rule returns the next weight")

    @next.setter
    def next(self, value: Operand) -> None:
        Value.next.fget(self)  # type: ignore[attr-defined]


class State(Value):
    """A state's value before this step. Assign the one after it to `next`."""

    __slots__ = ("_assigned_at", "_next")
    __module__ = "fusestep.ops"

    def __init__(self, node: Node) -> None:
        self._next: Node | None = None
        self._assigned_at = node.place
        super().__init__(node)

    @property
    def next(self) -> Value:
        if self._next is None:
            raise here().error("`next` is read before it is assigned")
        return Value(self._next)

    @next.setter
    def next(self, value: Operand) -> None:
        self._next, self._assigned_at = named(value), here()
        if self._next.op:
            self._next.default_name = (self._node.name or self._node.default_name) + "1"
