"""Turns the values of keywords into the runtime's numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

from fusestep import _native

# The values of some keywords, in the order of the runtime's numbers for them.
_CHOICES: dict[str, tuple[object, ...]] = {
    "rounding": ("nearest", "stochastic"),
    "master_weights": (None, "f32", "split"),
    "in_backward": (False, True, "local"),
}


def choose(settings: Mapping[str, Any], name: str) -> int:
    choices = _CHOICES[name]
    if settings[name] not in choices:
        raise ValueError(f"{name} must be one of {choices}, found {settings[name]!r}")
    return choices.index(settings[name])


def as_integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        if isinstance(value, float) and value.is_integer():
            return int(value)
        raise ValueError(f"{name} must be a bool or an integer, found {value!r}") from None


def seed_of(settings: Mapping[str, Any]) -> int:
    seed = settings.get("seed")
    return 0 if seed is None else as_integer("seed", seed) % 2**63


def set_options(
    binder: _native.Binder, index: int, settings: Mapping[str, Any], integers: tuple[str, ...]
) -> None:
    """Applies the options named in `integers`, and those of rounding and master weights."""
    options = {name: min(as_integer(name, settings[name]), 2**63 - 1) for name in integers} | {
        "stochastic": choose(settings, "rounding"),
        "master_weights": choose(settings, "master_weights"),
        "seed": seed_of(settings),
    }
    for name, value in options.items():
        _native.set_option(binder, index, name, value)


def set_formats(binder: _native.Binder, index: int, chosen: object) -> None:
    """Applies a `state_format`."""
    for state, fmt in chosen.items() if isinstance(chosen, Mapping) else [(None, chosen)]:
        if fmt is None:
            continue
        if not isinstance(fmt, str):
            raise ValueError(f"state_format must be a name or a dict of names, found {chosen!r}")
        _native.set_format(binder, index, state, fmt)


def set_hyper(
    binder: _native.Binder, index: int, name: str, given: Any, defaults: tuple[object, ...]
) -> None:
    try:
        members = given if len(defaults) > 1 or given is defaults else [given]
        values = [_as_real(value) for value in members]
    except (TypeError, ValueError, RuntimeError) as error:
        wanted = f"{len(defaults)} numbers" if len(defaults) > 1 else "a number"
        raise ValueError(f"{name} must be {wanted}, found {given!r}") from error
    _native.set_hyper(binder, index, name, values or [math.nan])


def _as_real(value: Any) -> float:
    """The runtime takes NaN for None, so a NaN that the user computed must not get there."""
    if value is None:
        return math.nan
    if isinstance(value, str) or math.isnan(real := float(value)):
        raise ValueError("not a number")
    return real
