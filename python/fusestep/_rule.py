"""A rule that the compiler has read, and what its spec declares."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusestep import _native

_DECLARATION = re.compile(r'^  %.* = optim\.(?:hyper|option) "(\w+)"', re.MULTILINE)


@dataclass(frozen=True)
class State:
    name: str
    nonnegative: bool
    precise: bool
    extent: str
    window: bool


@dataclass(frozen=True)
class Format:
    packed: bool
    scales: tuple[str, ...]


class Rule:
    def __init__(self, source: str, spec: str | None = None) -> None:
        """`source` is a name, a path or a spec. A traced rule also has a `spec` for reading."""
        self.spec = spec
        self.handle = _native.read_rule(os.fsencode(source))
        self.source = os.path.abspath(source) if os.path.isfile(source) else source
        signature = json.loads(_native.signature(self.handle))
        self.name: str = signature["name"]
        self.title: str = signature["title"]
        self.hypers: dict[str, tuple[float | None, ...]] = {
            hyper["name"]: tuple(map(_parse_default, hyper["defaults"]))
            for hyper in signature["hypers"]
        }
        self.options: dict[str, int] = {o["name"]: o["default"] for o in signature["options"]}
        self.order: list[str] = _DECLARATION.findall(spec or "")
        """For a traced rule, its hyperparameters and options as the function lists them."""
        self.traits: set[str] = set(signature["traits"])
        states = [State(**state) for state in signature["states"]]
        self.states = [state for state in states if state.extent != "group"]
        self.group_states = [state.name for state in states if state.extent == "group"]
        self.quantized_formats: dict[str, Format] = {
            f["name"]: Format(f["packed"], tuple(f["scales"]))
            for f in signature["formats"]
            if f["quantized"]
        }
        if spec is not None:
            _traced[source] = self

    def defaults(self) -> dict[str, Any]:
        """The hyperparameters and then the options, as a parameter group holds them."""
        hypers = {name: v if len(v) > 1 else v[0] for name, v in self.hypers.items()}
        return hypers | self.options

    def __deepcopy__(self, memo: dict[int, object]) -> Rule:
        return self

    def __reduce__(self) -> tuple[Callable[..., Rule], tuple[str, ...]]:
        if self.spec is None:
            return Rule, (self.source,)
        return _find_traced, (self.source, self.spec)


_traced: weakref.WeakValueDictionary[str, Rule] = weakref.WeakValueDictionary()


def _find_traced(source: str, spec: str) -> Rule:
    """An unpickled optimizer has the class that this process has traced, if there is one."""
    return _traced.get(source) or Rule(source, spec)


@functools.cache
def shipped(name: str) -> Rule:
    return Rule(name)


def _parse_default(text: str) -> float | None:
    value = float(text)
    return None if math.isnan(value) else value
