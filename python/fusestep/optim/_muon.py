"""Muon as in `torch.optim`, and the Moonlight form that steps other weights with AdamW."""

from typing import Any

import torch

from fusestep.optim._arguments import Number, arguments
from fusestep.optim._base import FusedOptimizer, Params
from fusestep.optim._engine import Slot
from fusestep.optim._settings import Group

_NS_BF16: dict[object, int] = {"bfloat16": True, "float32": False}
_LR_SCALINGS: dict[object, int] = {
    None: 0,
    "original": 0,
    "match_rms_adamw": 1,
    "spectral_unclamped": 2,
}


def _look_up(group: Group, name: str, choices: dict[object, int]) -> int:
    if group[name] not in tuple(choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, found {group[name]!r}")
    return choices[group[name]]


class _Orthogonalizing(FusedOptimizer):
    def __init__(self, params: Params, settings: Group, common: Group) -> None:
        # Four axes are a convolution's, and three a stack of matrices.
        super().__init__(params, settings, {"flatten_from": 4} | common)

    def _translate(self, group: Group) -> Group:
        return group | {"ns_bf16": _look_up(group, "ns_dtype", _NS_BF16)}

    def _require_matrices(self, group: Group) -> None:
        """`group` is the newest."""
        names = group.get("param_names") or [None] * len(group["params"])
        for position, (param, name) in enumerate(zip(group["params"], names, strict=True)):
            if param.ndim < 2:
                label = Slot(param, len(self.param_groups) - 1, position, name).label
                raise ValueError(
                    f"{label} has shape {tuple(param.shape)}, and Muon needs at least two axes; "
                    "step it with AdamW, as MuonWithAdamW does its adamw_params"
                )


class Muon(_Orthogonalizing):
    """`torch.optim.Muon`, which here also takes convolutions and stacks of matrices.

    `ns_dtype="float32"` iterates in that type.
    """

    _spec = "muon"

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        ns_dtype: str = "bfloat16",
        **common: Any,
    ) -> None:
        super().__init__(*arguments(locals()))

    def _begin(self, group: Group) -> None:
        super()._begin(group)
        self._require_matrices(group)

    def _translate(self, group: Group) -> Group:
        scaling = _look_up(group, "adjust_lr_fn", _LR_SCALINGS)
        return super()._translate(group) | {"lr_scaling": scaling}

    def _default_format(self, group: Group) -> str:
        return "auto"

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # Torch's Muon counts no steps.
        state = {key: {"step": 0} | entry for key, entry in checkpoint["state"].items() if entry}
        return checkpoint | {"state": state}


class MuonWithAdamW(_Orthogonalizing):
    """Muon for `muon_params` and AdamW for `adamw_params` (Liu et al., arXiv 2502.16982).

    Each is a list of parameters or of groups. A group's `use_muon` says which it came from, and
    must be given to `add_param_group`.
    """

    _spec = "muon_with_adamw"

    def __init__(
        self,
        lr: Number = 1e-3,
        wd: float = 0.1,
        muon_params: Params | None = None,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_steps: int = 5,
        adamw_params: Params | None = None,
        adamw_betas: tuple[float, float] = (0.9, 0.95),
        adamw_eps: float = 1e-8,
        ns_dtype: str = "bfloat16",
        **common: Any,
    ) -> None:
        params = _as_groups(muon_params, use_muon=True) + _as_groups(adamw_params, use_muon=False)
        if not params:
            raise ValueError("MuonWithAdamW found no parameters in muon_params or adamw_params")
        super().__init__(*arguments(locals(), "muon_params", "adamw_params"))

    def _begin(self, group: Group) -> None:
        super()._begin(group)
        if "use_muon" not in group:
            raise ValueError("a new group of MuonWithAdamW needs use_muon=True or use_muon=False")
        if group["use_muon"]:
            self._require_matrices(group)

    def _translate(self, group: Group) -> Group:
        # Groups made for any other optimizer have this key, and would be decayed against its word.
        if "weight_decay" in group:
            raise ValueError("a group has the key 'weight_decay', which MuonWithAdamW calls 'wd'")
        return super()._translate(group)

    def _kept_on_load(self, group: Group, saved: Group) -> list[str]:
        return [*super()._kept_on_load(group, saved), "use_muon"]


def _as_groups(params: Params | None, *, use_muon: bool) -> list[Group]:
    keyword = "muon_params" if use_muon else "adamw_params"
    if isinstance(params, torch.Tensor):
        raise TypeError(f"{keyword} must hold tensors or groups, and is itself a tensor")
    items: list[Any] = [] if params is None else list(params)
    if items and not all(isinstance(item, dict) for item in items):
        items = [{"params": items}]
    if any(group.get("use_muon", use_muon) != use_muon for group in items):
        raise ValueError(f"a group in {keyword} has use_muon={not use_muon}")
    return [group | {"use_muon": use_muon} for group in items]
