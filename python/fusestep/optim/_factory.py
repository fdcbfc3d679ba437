"""MindSpeed-LLM's optimizer factory, with its signature, for every shipped rule."""

from collections.abc import Iterable, Sequence, Set
from typing import Any

import torch

from fusestep.optim import _grouping, _names, _shards
from fusestep.optim._base import FusedOptimizer
from fusestep.optim._multi import MultiOptimizer
from fusestep.optim._muon import Muon, MuonWithAdamW
from fusestep.optim._settings import Group


class OptimizerFactory:
    """Makes an optimizer for a whole model, from the settings of a training run."""

    @staticmethod
    def create(
        model: torch.nn.Module,
        ep_size: int,
        lr: float,
        optimizer_type: str,
        weight_decay: float,
        betas: Sequence[float],
        adam_epsilon: float,
        fused: bool = False,
        param_groups: Iterable[Group] | None = None,
        no_decay_modules: Iterable[str] | None = None,
        no_decay_params: Iterable[str] | None = None,
    ) -> torch.optim.Optimizer:
        """One of `available_optimizers()`, where "muon" means `MuonWithAdamW`.

        With `ep_size` above 1 the result is a `MultiOptimizer`, whose member "ep" has the DTensors
        on a mesh with a dimension "efsdp", and "non_ep" the rest. `fused` changes nothing.
        """
        kind = _names.find(optimizer_type)
        kind = MuonWithAdamW if kind is Muon else kind
        if not isinstance(ep_size, int) or ep_size < 1:
            raise ValueError(f"ep_size must be a whole number from 1, found {ep_size!r}")
        settings = {"lr": lr} | _choose_settings(kind, weight_decay, betas, adam_epsilon)
        names = _grouping.names_in(model)
        if param_groups is not None and ep_size == 1:
            return _names.build(kind, param_groups, settings, names)

        undecayed = _grouping.find_undecayed(model, no_decay_modules, no_decay_params)
        given = _grouping.as_groups(model.parameters() if param_groups is None else param_groups)
        groups = [part for group in given for part in _split(group, undecayed, settings)]
        if not groups:
            raise ValueError("found no parameter that requires a gradient")
        if ep_size == 1:
            return _names.build(kind, groups, settings, names)

        sides: dict[str, list[Group]] = {"ep": [], "non_ep": []}
        for group in groups:
            for is_expert, part in _grouping.split(group, _grouping.is_expert).items():
                sides["ep" if is_expert else "non_ep"].append(part)
        members = {key: _names.build(kind, s, settings, names) for key, s in sides.items() if s}
        optimizer = MultiOptimizer(model, members)
        vars(model)["_ep_param_groups"] = {
            key: [weight for group in side for weight in group["params"]]
            for key, side in sides.items()
        }
        return optimizer


def _choose_settings(
    kind: type[FusedOptimizer], weight_decay: float, betas: Sequence[float], adam_epsilon: float
) -> dict[str, Any]:
    defaults = _names.defaults_of(kind)
    settings: dict[str, Any] = {}
    if "weight_decay" in defaults:
        settings["weight_decay"] = weight_decay
    elif weight_decay:
        raise ValueError(f"{kind.__name__} has no weight decay; pass 0, not {weight_decay!r}")
    if "betas" in defaults:
        settings["betas"] = (*betas, *defaults["betas"][len(betas) :])
        # Without betas, or as a tuple, an `eps` has another meaning and another scale than Adam's.
        if isinstance(defaults.get("eps"), float):
            settings["eps"] = adam_epsilon
    return settings


def _split(group: Group, undecayed: Set[torch.Tensor], settings: Group) -> list[Group]:
    """The weights that train: decayed before undecayed, and then DTensors before plain ones."""
    trained = _grouping.split(group, lambda weight: weight.requires_grad).get(True)
    if trained is None:
        return []
    parts = _grouping.split(trained, lambda w: (w in undecayed, not _shards.is_distributed(w)))
    key = "wd" if "wd" in group else "weight_decay"
    no_decay = {key: 0.0} if "weight_decay" in settings else {}
    return [part | no_decay if exempt else part for (exempt, _), part in parts.items()]
