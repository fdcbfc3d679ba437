"""What to write in place of Python that cannot be traced."""

import functools
import json
import re

from fusestep import _native
from fusestep._errors import SpecError
from fusestep._places import here

# What torch, NumPy and `math` call things, where that is not the name of an operation here.
_EQUIVALENTS = {
    "where": "ops.select(condition, a, b)",
    "maximum|clamp_min": "ops.max(a, b)",
    "minimum|clamp_max": "ops.min(a, b)",
    "clip|clamp": "ops.clamp(x, low, high)",
    "sum|mean": 'ops.{}(x, over="tensor"), or "row" or "column"',
    "max|min": 'ops.{0}(a, b), or ops.{0}(x, over="tensor"), or "row" or "column"',
    "rsqrt": "1 / ops.sqrt(x)",
    "square": "x * x",
    "fabs": "abs(x)",
    "isfinite": "ops.finite(x)",
    "lerp": "a + weight * (b - a)",
    "add|sub|mul|div|neg|reciprocal|addcmul|addcdiv": "the operators + - * /",
    "mm|bmm": "a @ b",
    "t|mT": "x.T",
    "zeros|zeros_like": 'ops.state("name"), which is zero at first',
    "numel|shape": 'ops.size("tensor"), or "row" or "column"',
    "dim|ndim": 'ops.trait("axes")',
    "grad": "the rule's second argument",
}

# By the words that give them away.
_CONDITIONS = {
    r"\b(if|elif)\b": "for `if`, write ops.select(condition, a, b)",
    r"\b(and|or|not)\b": "for `and`, `or` and `not`, write (a) & (b), (a) | (b) and ~(a)",
    r"(?<![.\w])(max|min)\(": "for max() and min(), write ops.max(a, b) and ops.min(a, b)",
    r"[<>=]=? [^(),]*[<>=]=? ": "give each comparison its own parentheses, as in (a < b) & (b < c)",
    r"\bwhile\b": "for a loop, write ops.repeat(count, function, x)",
    r"\b(assert|raise)\b": 'to refuse a setting, write ops.require(condition, "message")',
}


@functools.cache
def functions() -> dict[str, str]:
    """All that an expression can call, each with the file to import if it is not built in."""
    return dict(json.loads(_native.functions()))


def equivalent_of(name: str) -> str:
    """The end of a message about another library's function, if there is one like it."""
    for names, equivalent in _EQUIVALENTS.items():
        if name in names.split("|"):
            return "; write " + equivalent.format(name)
    return f"; write ops.{name}(...)" if name in functions() else ""


def instead_of(name: str) -> str:
    return equivalent_of(name.strip("_")) or "; dir(fusestep.ops) lists what a rule can call"


def no_truth() -> SpecError:
    place = here()
    remedies = [text for words, text in _CONDITIONS.items() if re.search(words, place.text)]
    return place.error(
        "Python cannot branch on a traced value, since the function runs only once; "
        + "; ".join(remedies or _CONDITIONS.values())
    )


def no_number() -> SpecError:
    place = here()
    called = re.search(
        r"\b(?:math|np|numpy)\.(\w+)|(?<![.\w])(int)\(", place.text[place.column - 1 :]
    )
    remedy = (
        instead_of(called[1] or called[2]) if called else "; use fusestep.ops, as in ops.sqrt(x)"
    )
    return place.error("a traced value is not a Python number" + remedy)
