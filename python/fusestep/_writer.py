"""Writes a traced rule out as a spec."""

from __future__ import annotations

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from fusestep._advice import functions
from fusestep._places import Place
from fusestep._values import Body, Node, Statement

Line = tuple[str, Place | None]

# How tightly the operators bind, by their spelling and number of arguments.
_LEVELS = {
    (op, count): level
    for level, (ops, count) in enumerate(
        [("or", 2), ("and", 2), ("not", 1), ("< <= > >= ==", 2), ("+ -", 2), ("* /", 2), ("-", 1)]
    )
    for op in ops.split()
}
# Well within the parser's limit, and Python's on recursion.
_MAX_DEPTH = 40


def number(value: float) -> str:
    return re.sub(r"\.0$|(?<=e)\+|(?<=e-)0", "", repr(float(value)))


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda c: f"\\{ord(c[0]):02X}", text) + '"'


def reachable(
    roots: Iterable[object], follows: Callable[[Node], bool] = lambda _: True
) -> list[Node]:
    """The nodes among `roots` and all that they are made from, oldest first."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        if isinstance(node := pending.pop(), Node) and node not in found:
            found.add(node)
            pending += node.args if follows(node) else ()
    return sorted(found, key=lambda node: node.serial)


class Writer:
    """With `exact`, each operator has a line to itself, which names its place in Python."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self._imports: dict[str, Place | None] = {}
        self._symbols: dict[Body, str] = {}
        self._uses = collections.Counter(functions().keys())
        self._functions: list[Line] = []

    def write(
        self,
        name: str,
        title: str,
        arguments: Sequence[Node],
        statements: Sequence[Statement],
        includes: dict[str, Place],
    ) -> list[Line]:
        scope = _Scope(self, arguments)
        kinds = zip(arguments, ("param", "grad", "step"), strict=False)
        listed = ", ".join(f"{scope.names[node]}: {kind}" for node, kind in kinds)
        head = f"optim.rule @{_identifier(name)}({listed}) {quoted(title) + ' ' if title else ''}{{"
        body = scope.write(statements)
        files = sorted((self._imports | includes).items())
        imports: list[Line] = [(f"optim.import {quoted(path)}", place) for path, place in files]
        rule = [(head, None), *body, self.line("}", arguments[0].place)]
        return imports + [("", None)] * bool(imports) + self._functions + rule

    def line(self, text: str, place: Place) -> Line:
        location = f" loc({quoted(place.file)}:{place.line}:{place.column})"
        return text + location * self.exact, place

    def callee(self, node: Node) -> str:
        if node.library:
            self._imports[node.library] = node.place
        body = node.body
        if body is None:
            return node.op
        if body not in self._symbols:
            symbol = self._symbols[body] = _fresh(body.name, self._uses)
            scope = _Scope(self, body.arguments)
            listed = ", ".join(scope.names.values())
            lines = scope.write([Statement([], ["optim.yield ", body.result], node.place)])
            head = f"optim.func @{symbol}({listed}) {{"
            self._functions += [(head, None), *lines, self.line("}", node.place), ("", None)]
        return "@" + self._symbols[body]


class _Scope:
    """The body of the rule, or of one function."""

    def __init__(self, writer: Writer, arguments: Sequence[Node]) -> None:
        self._writer = writer
        self._uses: collections.Counter[str] = collections.Counter()
        self.names: dict[Node, str] = {}
        for node in arguments:
            self._declare(node)

    def write(self, statements: Sequence[Statement]) -> list[Line]:
        lets = [
            Statement([node], ["optim.let ", node], node.place, node.serial)
            for node in self._choose_lets(statements)
        ]
        lines: list[Line] = []
        for statement in sorted([*lets, *statements], key=lambda each: each.serial):
            text = "".join(p if isinstance(p, str) else self._spell(p) for p in statement.parts)
            if statement.results:
                text = ", ".join(map(self._declare, statement.results)) + " = " + text
            # A statement offers breaks, for when it is too long.
            breaks = len(text) > 97 and not self._writer.exact
            text = text.replace("\n", "\n" + " " * 15 if breaks else " ")
            lines.append(self._writer.line("  " + text, statement.place))
        return lines

    def _choose_lets(self, statements: Sequence[Statement]) -> list[Node]:
        roots = [part for statement in statements for part in statement.parts]
        nodes = reachable(roots, lambda node: node not in self.names)
        nodes = [node for node in nodes if node not in self.names]
        uses = collections.Counter(itertools.chain(roots, *(node.args for node in nodes)))
        # A declaration takes names, not expressions.
        operands = {part for each in statements if each.results for part in each.parts}
        depths: dict[object, int] = {}
        lets = []
        for node in nodes:
            depth = 1 + max((depths.get(arg, 0) for arg in node.args), default=0)
            stands_out = node.name or uses[node] > 1 or node in operands or depth > _MAX_DEPTH
            if node.op and not node.body and (stands_out or self._writer.exact):
                lets.append(node)
            elif node.op:
                depths[node] = depth
        return lets

    def _declare(self, node: Node) -> str:
        self.names[node] = "%" + _fresh(node.name or node.default_name, self._uses)
        return self.names[node]

    def _spell(self, node: Node | float, floor: int = 0) -> str:
        if not isinstance(node, Node):
            return number(node)
        if node in self.names:
            return self.names[node]
        if not node.op:
            raise node.place.error("this value is used outside the function that it belongs to")
        if node.op == "constant":
            return self._spell(node.args[0])
        level = _LEVELS.get((node.op, len(node.args)))
        if level is None:
            listed = ", ".join(map(self._spell, node.args))
            return f"{self._writer.callee(node)}({listed}{node.detail})"
        if len(node.args) == 1:
            text = node.op + " " * node.op.isalpha() + self._spell(node.args[0], level)
        else:
            chains = level != _LEVELS["<", 2]
            left = self._spell(node.args[0], level if chains else level + 1)
            text = f"{left} {node.op} {self._spell(node.args[1], level + 1)}"
        return f"({text})" if level < floor else text


def _identifier(name: str) -> str:
    """MLIR's names are ASCII, so a Greek letter is spelt out."""
    name = "".join(c if c.isascii() else unicodedata.name(c, "_").split()[-1].lower() for c in name)
    return re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)


def _fresh(name: str, uses: collections.Counter[str]) -> str:
    """Counts a use of the name, and numbers it from the second on."""
    name = _identifier(name)
    uses[name] += 1
    return f"{name}.{uses[name]}" if uses[name] > 1 else name
