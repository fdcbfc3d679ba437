"""Runs a Python function once, on traced values, and has the compiler read what it computed."""

from __future__ import annotations

import inspect
import math
import numbers
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusestep._errors import SpecError
from fusestep._places import Place, here
from fusestep._rule import Rule
from fusestep._values import Body, Node, Statement, Trace, Value, active, operand
from fusestep._writer import Line, Writer, number, quoted, reachable

# Beyond this, places are left out, lest they make a spec too long. Errors then name a statement.
_MAX_EXACT_LENGTH = 1 << 16

_ARGUMENTS = (
    "a rule takes the weight, the gradient and, if it wants, the step number as `t` or `step`; all "
    "other arguments need defaults"
)


@dataclass(frozen=True)
class Hyper:
    default: object
    within: str
    place: Place = field(default_factory=here)


@dataclass(frozen=True)
class Option:
    default: object
    place: Place = field(default_factory=here)


def current() -> Trace:
    if trace := active.get():
        return trace
    raise here().error("this belongs inside a function under @fusestep.rule")


def trace(function: Callable[..., object]) -> Rule:
    if not inspect.isfunction(function):
        raise TypeError(f"@fusestep.rule goes above a function, found {function!r}")
    code = inspect.unwrap(function).__code__
    start = Place(code.co_filename, code.co_firstlineno)
    # That is the line of the first decorator.
    while start.text.lstrip().startswith("@"):
        start = Place(start.file, start.line + 1)

    record = Trace(sys._getframe())
    token = active.set(record)
    try:
        arguments, settings = _read_signature(function, start)
        weight = function(*map(Value, arguments), **settings)
        record.read_names(finished=True)
    finally:
        active.reset(token)

    # A frame that has returned still knows where it did.
    end = next((Place.of(frame) for frame in record.frames if frame.f_code is code), start)
    if not isinstance(weight, Value):
        raise end.error(
            f"a rule returns the next weight, as in `return p - lr * g`; found {weight!r}"
        )
    statements = [*record.statements, _update(record, arguments[0], weight, end)]
    nodes = _list_nodes(statements)
    _verify_optional(nodes)
    title = (inspect.getdoc(function) or "").partition("\n")[0].removesuffix(".")
    lines, readable = (
        Writer(exact).write(function.__name__, title, arguments, statements, record.includes)
        for exact in (True, False)
    )
    if len(_join(lines)) > _MAX_EXACT_LENGTH:
        lines = readable
    try:
        rule = Rule(_join(lines), _join(readable))
    except SpecError as error:
        raise _relocate(error, lines, record, start) from None
    _verify_used(settings, rule.options, nodes)
    return rule


def call(function: Callable[[Value], Value], x: object) -> Value:
    """A call of `function` that is not unfolded. What it uses from outside becomes arguments."""
    if not callable(function) or isinstance(function, Value):
        raise here().error(f"expected a function of one value, found {function!r}")
    first = operand(x)
    argument = Node()
    result = operand(function(Value(argument)))

    def is_inside(node: Node) -> bool:
        return node is argument or (node.serial > argument.serial and node.op != "")

    captured = [node for node in reachable([result], is_inside) if not is_inside(node)]
    name = getattr(function, "__name__", "body").replace("<lambda>", "body")
    return Value(Node("@", (first, *captured), body=Body(name, [argument, *captured], result)))


def _read_signature(
    function: Callable[..., object], place: Place
) -> tuple[list[Node], dict[str, Any]]:
    arguments: list[Node] = []
    settings: dict[str, Any] = {}
    for name, each in inspect.signature(function).parameters.items():
        fits = len(arguments) < 2 or (len(arguments) == 2 and name in ("t", "step"))
        if each.default is not each.empty and each.kind != each.POSITIONAL_ONLY:
            settings[name] = _declare(name, each.default, place)
        elif fits and each.kind <= each.POSITIONAL_OR_KEYWORD:
            arguments.append(Node(name=name, place=place))
        else:
            raise place.error(f"cannot take '{each}': {_ARGUMENTS}")
    if len(arguments) < 2:
        raise place.error(_ARGUMENTS)
    return arguments, settings


def _declare(name: str, given: object, place: Place) -> Value | tuple[Value, ...]:
    if not isinstance(given, Hyper | Option):
        endless = isinstance(given, float) and math.isinf(given)
        within = "[-inf, inf]" if endless else "(-inf, inf)"
        given = Option(given, place) if isinstance(given, bool) else Hyper(given, within, place)
    default, place = given.default, given.place
    members: Sequence[Any] = default if isinstance(default, tuple | list) else [default]
    if isinstance(given, Option):
        if not isinstance(default, numbers.Integral):
            raise place.error(f"the option '{name}' needs a whole number, found {default!r}")
        text = f"optim.option {quoted(name)} = {str(default).lower()}"
    else:
        if not members or not all(m is None or isinstance(m, numbers.Real) for m in members):
            raise place.error(
                f"the default of '{name}' must be a number, a tuple of them, None or a bool, "
                f"found {default!r}"
            )
        if not re.fullmatch(
            r"[\[(][-+.\w ]+,[-+.\w ]+[\])]", given.within if isinstance(given.within, str) else ""
        ):
            raise place.error(f'expected a range such as "[0, inf)", found {given.within!r}')
        listed = ", ".join("none" if member is None else number(member) for member in members)
        listed = f"({listed})" if len(members) > 1 else listed
        text = f"optim.hyper {quoted(name)} = {listed} in {given.within}"
    nodes = [
        Node(
            default_name=f"{name}_{index}" if members is default else name,
            place=place,
            optional=member is None,
        )
        for index, member in enumerate(members)
    ]
    current().statements.append(Statement(nodes, [text], place))
    return tuple(map(Value, nodes)) if members is default else Value(nodes[0])


def _update(record: Trace, old: Node, weight: Value, place: Place) -> Statement:
    parts: list[str | Node | float] = ["optim.update "]
    for state in record.states:
        node = state._node
        if state._next is None:
            raise node.place.error(
                f'the state "{node.default_name}" is never assigned; write '
                f"{node.name or 'x'}.next = ..., since `=` and `+=` only change a Python variable"
            )
        parts += [node, " = ", state._next, ",\n"]
    return Statement([], [*parts, old, " = ", weight._node], place)


def _list_nodes(statements: list[Statement]) -> list[Node]:
    nodes = reachable(part for statement in statements for part in statement.parts)
    for body in [node.body for node in nodes if node.body]:
        nodes += reachable([body.result])
    return nodes


def _verify_optional(nodes: list[Node]) -> None:
    """Python's `x is None` cannot be traced, and would pass unnoticed."""
    tested = {arg for node in nodes if _may_test(node) for arg in node.args}
    for user in nodes:
        for node in user.args:
            if isinstance(node, Node) and node.optional and node not in tested:
                raise user.place.error(
                    f"'{node.default_name}' may be None, and nothing tests it with ops.given(x); "
                    "Python's `is None` is always false for a traced value"
                )


def _verify_used(settings: dict[str, Any], options: dict[str, int], nodes: list[Node]) -> None:
    """A switch, or what may be None, has most likely been lost to Python's `is`."""
    for name, value in settings.items():
        if not isinstance(value, Value) or value._node in nodes:
            continue
        if value._node.optional or isinstance(options.get(name), bool):
            raise value._node.place.error(
                f"'{name}' is never used. Python's `is` is always false for a traced value; write "
                "ops.select(x, a, b), or for one that may be None, ops.select(ops.given(x), a, b)"
            )


def _may_test(node: Node) -> bool:
    """A function of the user's own file might, and only one of the shared functions does."""
    is_included = node.op.startswith("@") and not node.library and not node.body
    return is_included or node.op in ("given", "@decay")


def _join(lines: list[Line]) -> str:
    return "".join(text + "\n" for text, _ in lines)


def _relocate(error: SpecError, lines: list[Line], record: Trace, start: Place) -> SpecError:
    """Most errors have their place in Python already; the parser's and the update's do not."""
    if found := re.match(r"<spec>:(\d+):\d+: error: (?:custom op '\S+' )?(.*)", str(error)):
        message = re.sub(r"'(\w+)\((.*) over \w+\)'", r'ops.\1(\2, over="...")', found[2])
        return (lines[int(found[1]) - 1][1] or start).error(message)
    if found := re.search(r"error: (.*)the value of target (\d+)(.*)", str(error)):
        for index, state in enumerate(record.states, start=1):
            if index == int(found[2]):
                name = state._node.default_name
                return state._assigned_at.error(f'{found[1]}the next "{name}"{found[3]}')
        return SpecError(str(error).replace(f"the value of target {found[2]}", "the next weight"))
    return error
