"""Notices what Accelerate and DeepSpeed do around an optimizer, without importing either."""

import functools
import json
import os
import sys
from collections.abc import Iterable, Sequence

import torch

from fusestep import _native
from fusestep._errors import SpecError
from fusestep._rule import Rule
from fusestep.optim._settings import Group

_IN_BACKWARD = (
    "{who} steps in backward, but its weights have been replaced by copies that no backward pass "
    "reaches, as DeepSpeed does for ZeRO and 16-bit training; pass in_backward=False"
)
_FLAT = (
    "{who} has been given flat partitions in place of its weights, as DeepSpeed ZeRO does, and "
    "{reason}"
)
_NEEDS_TENSORS = (
    "its rule works on whole tensors or groups, which a partition cannot tell apart; use a rule "
    "that steps each element by itself, such as AdamW, or shard with FSDP2"
)
_NEEDS_SPEC = "only its spec can tell whether that is right; load that in place of a bundle"
_NEEDS_NORM = (
    "max_grad_norm would see one partition at a time; pass max_grad_norm=None, and set "
    'DeepSpeed\'s "gradient_clipping"'
)


def accelerate_accumulates() -> bool:
    """Whether Accelerate, and so perhaps a Trainer, has more micro-batches to come in this step."""
    shared = getattr(sys.modules.get("accelerate.state"), "GradientState", None)
    return shared is not None and not shared().sync_gradients


class Originals:
    """What an optimizer's weights were like at first. It keeps none of them alive.

    DeepSpeed replaces a model's parameters in the groups with plain tensors of its own.
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        weights = _weights(groups)
        self._are_parameters = all(isinstance(weight, torch.nn.Parameter) for weight in weights)
        self._shapes = [weight.shape for weight in weights if weight.requires_grad]

    def check(self, who: str, rule: Rule, groups: Sequence[Group]) -> None:
        """Refuse substitutes that would be stepped wrongly. `groups` are in the spec's terms."""
        weights = _weights(groups)
        if not self._are_parameters or any(isinstance(w, torch.nn.Parameter) for w in weights):
            return
        shapes = [weight.shape for weight in weights]
        is_flat = shapes != self._shapes and all(len(shape) == 1 for shape in shapes)
        for group in (group for group in groups if group["params"]):
            if is_flat and not _is_elementwise(rule, _options(rule, group)):
                raise NotImplementedError(_FLAT.format(who=who, reason=_NEEDS_TENSORS))
            if is_flat and group.get("max_grad_norm") is not None:
                raise NotImplementedError(_FLAT.format(who=who, reason=_NEEDS_NORM))
            if group.get("in_backward"):
                raise NotImplementedError(_IN_BACKWARD.format(who=who))


def _weights(groups: Iterable[Group]) -> list[torch.Tensor]:
    return [weight for group in groups for weight in group["params"]]


def _options(rule: Rule, group: Group) -> tuple[str, ...]:
    """As the compiler takes them: a switch is true or false."""
    return tuple(
        f"option={name}={json.dumps(type(default)(group.get(name, default)))}"
        for name, default in rule.options.items()
    )


@functools.lru_cache(maxsize=64)
def _is_elementwise(rule: Rule, options: tuple[str, ...]) -> bool:
    """Whether the step is the same however the elements are divided into tensors."""
    # Every other trait is of the shape, and chooses among plans.
    if rule.traits - {"epsilon"}:
        return False
    try:
        plan = json.loads(_native.compile(os.fsencode(rule.source), ["emit=plan", *options]))
    except SpecError as error:
        raise NotImplementedError(_FLAT.format(who=rule.name, reason=_NEEDS_SPEC)) from error
    # With no stochastic rounding, all that a kernel reads of `facts` is lengths.
    if any(buffer["role"] == "facts" and buffer["read"] for buffer in plan["buffers"]):
        return False
    return all(
        each["kind"] in ("scalar", "sweep") and not each["totals"] for each in plan["phases"]
    )
