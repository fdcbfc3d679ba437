"""Steps the arrays of NumPy, or of any library that speaks DLPack. It does not import torch."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from fusestep import _keywords, _native
from fusestep._rule import Rule

__all__ = ["Optimizer"]

_COMMON: dict[str, Any] = {
    "state_format": None,
    "min_8bit_size": 4096,
    "rounding": "nearest",
    "seed": None,
    "master_weights": None,
    "flatten_from": 0,
    "is_paged": False,
    "offload": False,
}
_INTEGERS = ("min_8bit_size", "flatten_from", "is_paged", "offload")


class Optimizer:
    """Updates arrays in place, and owns their state.

    `rule` is a shipped rule's name, or the path of a spec or a bundle. `params` lists the
    weights, or groups of them: dicts with the key "params" and settings of their own. `settings`
    are the rule's hyperparameters and options, and the common keywords. With `threads` 0 there is
    one for each available CPU.
    """

    def __init__(
        self,
        rule: str | os.PathLike[str],
        params: Iterable[Any],
        /,
        *,
        threads: int = 0,
        **settings: Any,
    ) -> None:
        self._rule = Rule(os.fspath(rule))
        self._hypers = self._rule.hypers | {"max_grad_norm": (None,)}
        self._binder = _native.create(self._rule.handle, ())
        # Native calls release the GIL, and the runtime takes one thread at a time.
        self._lock = threading.Lock()
        # The capsules that keep each group's weights alive.
        self._weights: list[list[object]] = []
        _native.set_threads(self._binder, min(_keywords.as_integer("threads", threads), 2**31 - 1))

        listed = _as_list("params", params)
        if not listed:
            raise ValueError("params is empty")
        grouped = all(isinstance(entry, Mapping) for entry in listed)
        seen: set[int] = set()
        # The arrays stay alive meanwhile, so that their ids are distinct.
        kept = []
        for group in listed if grouped else [{"params": listed}]:
            if "params" not in group:
                raise ValueError("a group needs the key 'params'")
            kept += (weights := _as_list("params", group["params"]))
            seen.update(map(id, weights))
            if len(seen) != len(kept):
                raise ValueError("an array appears more than once in params")
            self._add_group(weights, settings | {k: v for k, v in group.items() if k != "params"})
        _native.prepare(self._binder)

    def step(self, grads: Iterable[Any]) -> None:
        """Takes a gradient for each weight, in order through the groups; None skips one."""
        listed = _as_list("grads", grads)
        if len(listed) != (count := sum(map(len, self._weights))):
            raise ValueError(f"expected {count} gradients, found {len(listed)}")
        capsules = [
            None if grad is None else _export(f"gradient {number}", grad)
            for number, grad in enumerate(listed)
        ]
        with self._lock:
            try:
                _native.step_arrays(self._binder, capsules)
            except Exception:
                # A wrong gradient that stayed bound would spoil `save` and `restore` too.
                _native.step_arrays(self._binder, [None] * count)
                raise

    def set_hyper(self, name: str, value: Any, group: int | None = None) -> None:
        """Sets a hyperparameter, such as "lr", for one group or by default for all."""
        if name not in self._hypers:
            known = ", ".join(self._hypers)
            raise ValueError(f"{self._rule.name} has no hyperparameter {name!r}; it has {known}")
        groups = range(len(self._weights))
        if group is not None and group not in groups:
            raise ValueError(f"there is no group {group!r}; the optimizer has {len(groups)}")
        with self._lock:
            for index in groups if group is None else [group]:
                _keywords.set_hyper(self._binder, index, name, value, self._hypers[name])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the hyperparameters and the state, but not the weights, as the C API does."""
        with self._lock:
            _native.save(self._binder, os.fsencode(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Reads what an optimizer with the same rule, settings and shapes has saved."""
        with self._lock:
            _native.restore(self._binder, os.fsencode(path))

    def _add_group(self, weights: list[Any], given: dict[str, Any]) -> None:
        defaults = self._hypers | self._rule.options | _COMMON
        for name in given:
            if name not in defaults:
                known = ", ".join(defaults)
                raise TypeError(f"{self._rule.name} has no setting {name!r}; it has {known}")
        settings = defaults | given
        binder, index = self._binder, len(self._weights)
        _native.add_group(binder)
        _keywords.set_options(binder, index, settings, (*self._rule.options, *_INTEGERS))
        _keywords.set_formats(binder, index, settings["state_format"])
        for name, usual in self._hypers.items():
            _keywords.set_hyper(binder, index, name, settings[name], usual)

        capsules: list[object] = []
        self._weights.append(capsules)
        for number, weight in enumerate(weights):
            label = f"parameter {number} of group {index}"
            capsules.append(_export(label, weight))
            _native.add_array(binder, index, capsules[-1], label)


def _as_list(name: str, arrays: Iterable[Any]) -> list[Any]:
    # Either could be iterated, and would give rows or keys.
    if hasattr(arrays, "__dlpack__") or isinstance(arrays, Mapping):
        raise TypeError(f"{name} must be a list of arrays, found one {type(arrays).__name__}")
    return list(arrays)


def _export(label: str, array: Any) -> object:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{label}: expected an array with __dlpack__, found {type(array).__name__}")
    try:
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:
            # The library is older than DLPack 1.0.
            return array.__dlpack__()
    except BufferError as error:
        raise ValueError(f"{label}: {error}") from error
