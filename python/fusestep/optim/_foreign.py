"""Puts the checkpoints of torch.optim, bitsandbytes and DeepSpeed into this package's terms."""

from collections.abc import Sequence
from typing import Any

from fusestep._rule import Rule
from fusestep.optim import _bnb_state
from fusestep.optim._engine import Engine
from fusestep.optim._settings import Group

ADAM_RULES = ("adam", "adamw")

_SCHEDULES = ("t_alpha", "t_beta3")
# timm adds these to many rules, with no state to show for it.
_TIMMS_EXTRAS = ("caution", "corrected_weight_decay")


def translate(
    engine: Engine, groups: Sequence[Group], checkpoint: dict[str, Any]
) -> dict[str, Any]:
    """`groups` are the optimizer's, and have the lengths of the checkpoint's."""
    rule, state = engine.rule, dict(checkpoint["state"])
    saved = [dict(group) for group in checkpoint["param_groups"]]
    keys = [key for group in saved for key in group["params"]]

    for number, (group, other) in enumerate(zip(groups, saved, strict=True)):
        for name in _TIMMS_EXTRAS:
            if other.get(name) and name not in group:
                raise NotImplementedError(
                    f"group {number} of the checkpoint has {name}=True, which this optimizer lacks"
                )

    # Its groups have the keys of AdEMAMix's schedules, even in Adam.
    has_schedules = all("t_beta3" in group for group in saved)
    if has_schedules or any(_bnb_state.holds(state.get(key) or {}) for key in keys):
        translator = _bnb_state.Translator(rule)
        for slot, key in zip(engine.slots, keys, strict=True):
            if entry := checkpoint["state"].get(key):
                try:
                    state[key] = translator.read(entry, slot.tensor.shape)
                except ValueError as error:
                    raise ValueError(f"{slot.label}: {error}") from None
        for group in saved:
            _from_bitsandbytes(rule, group)

    if rule.name in ADAM_RULES:
        for number, (group, other) in enumerate(zip(groups, saved, strict=True)):
            # Older DeepSpeed records `amsgrad` and ignores it, so the maximum starts from here.
            if other.get("amsgrad") and "bias_correction" in other:
                for key in other["params"]:
                    if "exp_avg_sq" in (entry := state.get(key) or {}):
                        state[key] = {"max_exp_avg_sq": entry["exp_avg_sq"]} | entry
            _from_adam(rule, number, group, other)
    return checkpoint | {"state": state, "param_groups": saved}


def _from_bitsandbytes(rule: Rule, saved: Group) -> None:
    for name in ("alpha", "eps", *_SCHEDULES):
        if name not in rule.hypers:
            saved.pop(name, None)
        elif name in _SCHEDULES and name in saved:
            saved[name] = saved[name] or None
    if rule.name in ADAM_RULES:
        saved["decoupled_weight_decay"] = True


def _from_adam(rule: Rule, number: int, group: Group, saved: Group) -> None:
    """The variants of Adam share their state, and name their differences each in its own way."""
    if "bias_correction" not in rule.options and not saved.pop("bias_correction", True):
        raise ValueError(
            f"group {number} of the checkpoint has bias_correction=False; load it into CPUAdam"
        )
    if rule.name == "adam" or (decoupled := saved.pop("decoupled_weight_decay", None)) is None:
        return
    if "adamw_mode" in group:
        saved["adamw_mode"] = decoupled
    elif not decoupled and saved.get("weight_decay"):
        raise ValueError(
            f"group {number} of the checkpoint has decoupled_weight_decay=False, and this "
            "optimizer's decay is decoupled; load it into Adam"
        )
