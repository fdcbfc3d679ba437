"""Several optimizers seen, and stepped, as one."""

import functools
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from fusestep.optim import _grouping, _scaling
from fusestep.optim._base import FusedOptimizer
from fusestep.optim._prodigy import Prodigy
from fusestep.optim._settings import Group


class JointState(MutableMapping[torch.Tensor, Any]):
    """Reads and writes the `state` of whichever member has a weight."""

    def __init__(self, members: Sequence[Optimizer]) -> None:
        self._members = members

    @functools.cached_property
    def _owners(self) -> dict[torch.Tensor, Optimizer]:
        return {w: m for m in self._members for group in m.param_groups for w in group["params"]}

    def _home(self, weight: torch.Tensor) -> MutableMapping[torch.Tensor, Any]:
        for member in self._members:
            if weight in member.state:
                return member.state
        return self._owners[weight].state

    def __getitem__(self, weight: torch.Tensor) -> Any:
        return self._home(weight)[weight]

    def __setitem__(self, weight: torch.Tensor, entry: Any) -> None:
        self._home(weight)[weight] = entry

    def __delitem__(self, weight: torch.Tensor) -> None:
        del self._home(weight)[weight]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (weight for member in self._members for weight in member.state)

    def __len__(self) -> int:
        return sum(len(member.state) for member in self._members)

    def __bool__(self) -> bool:
        # Distributed checkpointing asks this, and takes a step if the answer is no.
        return any(member.state for member in self._members)

    # A `state` makes an entry when it is indexed, which these must not do.

    def __contains__(self, weight: object) -> bool:
        return any(weight in member.state for member in self._members)

    def get(self, weight: torch.Tensor, default: Any = None) -> Any:
        return next((m.state[weight] for m in self._members if weight in m.state), default)

    def setdefault(self, weight: torch.Tensor, default: Any = None) -> Any:
        return self._home(weight).setdefault(weight, default)


def find_teams(members: Sequence[Optimizer]) -> list[list[FusedOptimizer]]:
    """The members that must step together, since they share a norm or Prodigy's distance."""
    teams: dict[type, list[FusedOptimizer]] = {}
    clipping: list[FusedOptimizer] = []
    for member in members:
        if isinstance(member, FusedOptimizer):
            if any(_shared_by(member, group) for group in member.param_groups):
                teams.setdefault(type(member), []).append(member)
            if any(map(_clips, member.param_groups)):
                clipping.append(member)
    if len({type(member) for member in clipping}) > 1:
        kinds = " and ".join(type(member).__name__ for member in clipping)
        raise ValueError(
            f"max_grad_norm needs one norm over all members, which {kinds} cannot share; pass "
            "max_grad_norm=None, and clip the gradients before the step"
        )
    if len(clipping) > 1 and any(g.get("in_backward") for m in clipping for g in m.param_groups):
        raise ValueError("members that share max_grad_norm cannot have groups with in_backward")
    return [team for team in teams.values() if len(team) > 1]


def _clips(group: Group) -> bool:
    return group.get("max_grad_norm") is not None


def _shared_by(member: Optimizer, group: Group) -> str | None:
    """What ties a group's step to the gradients of the others."""
    if isinstance(member, Prodigy):
        return "Prodigy's d"
    return "max_grad_norm" if _clips(group) else None


class JointStep:
    """Steps members of one class through a further instance, which borrows groups and state."""

    def __init__(self, members: list[FusedOptimizer]) -> None:
        _require_all_experts(members)
        self.members = members
        self._whole = object.__new__(type(members[0]))
        self._whole.__setstate__({"defaults": members[0].defaults, "state": {}, "param_groups": []})

    def __call__(self) -> None:
        step: Callable[[], None] = self._step
        for member in reversed(self.members):
            step = _between_hooks(member, step)
        step()

    def _step(self) -> None:
        whole = self._whole
        groups = [group for member in self.members for group in member.param_groups]
        vars(whole).update(param_groups=groups, state=JointState(self.members))
        with _scaling.lent(self.members[0], [whole]):
            whole._step(None)
        for member in self.members:
            member.grad_norm, member._overflow = whole.grad_norm, whole._overflow
            # A scheduler on the member looks for this.
            vars(member)["_opt_called"] = True


def _require_all_experts(members: Sequence[Optimizer]) -> None:
    """Ranks that know different experts would scale their parts of one dense weight differently."""
    sizes = [
        (weight.device_mesh.size(), _grouping.is_expert(weight), shared)
        for member in members
        for group in member.param_groups
        for weight in group["params"]
        if (shared := _shared_by(member, group)) and hasattr(weight, "device_mesh")
    ]
    widest = max((size for size, *_ in sizes), default=0)
    for size, is_expert, shared in sizes:
        if is_expert and size < widest:
            raise ValueError(
                f"{shared} cannot see every expert, since their mesh has fewer than the {widest} "
                "ranks of other weights; give it the expert-parallel dimension"
            )


def _between_hooks(member: Optimizer, step: Callable[[], None]) -> Callable[[], None]:
    return functools.partial(Optimizer.profile_hook_step(lambda _: step()), member)
