"""MindSpeed-LLM's MultiOptimizer: one optimizer that is made of several."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

import torch
from torch.optim import Optimizer

from fusestep.optim import _flat, _grouping, _joint, _scaling
from fusestep.optim._autograd import outside_dynamo
from fusestep.optim._base import Closure, FusedOptimizer
from fusestep.optim._settings import Group


class MultiOptimizer(Optimizer):
    """Steps its members in turn. Each is any optimizer, over its own weights of `root_model`.

    `param_groups` and `state` are those of the members, so one scheduler serves them all. It is a
    `Stateful` of `torch.distributed.checkpoint`. `key_names`, if given, orders the members.
    """

    # Frameworks look for this, to call `state_dict` in place of `get_optimizer_state_dict`.
    _is_multi_optimizer = True

    _joint_steps: Sequence[_joint.JointStep] = ()

    def __init__(
        self,
        root_model: torch.nn.Module,
        optimizers: Mapping[str, Optimizer],
        key_names: Sequence[str] | None = None,
    ) -> None:
        keys = list(optimizers if key_names is None else key_names)
        if not optimizers:
            raise ValueError("a MultiOptimizer needs at least one member")
        if Counter(keys) != Counter(list(optimizers)):
            raise ValueError(f"key_names is {keys}, and the members are {list(optimizers)}")
        for key, member in optimizers.items():
            if not isinstance(member, Optimizer) or isinstance(member, MultiOptimizer):
                raise TypeError(f"the member '{key}' is a {type(member).__name__}")
        members = {key: optimizers[key] for key in keys}
        # The base class's constructor would make groups and state of its own.
        self.__setstate__({"model": root_model, "optimizers_dict": members, "_places": {}})
        self._list_groups()
        self._check_weights()
        self._join()

    model: torch.nn.Module
    optimizers_dict: dict[str, Optimizer]
    _places: dict[tuple[str, int], None]
    """Each group's member and number there, oldest first: schedulers know groups by position."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "optimizers_dict", "_places")}

    def __len__(self) -> int:
        return len(self.optimizers_dict)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.optimizers_dict})"

    # Views of the members, made anew each time, since loading replaces a member's groups and state.

    @property
    def _members(self) -> list[Optimizer]:
        return list(self.optimizers_dict.values())

    @property
    def _fused(self) -> list[FusedOptimizer]:
        return [member for member in self._members if isinstance(member, FusedOptimizer)]

    @property
    def key_names(self) -> list[str]:
        return list(self.optimizers_dict)

    @property
    def param_groups(self) -> list[Group]:  # type: ignore[override]
        return self._list_groups()

    @property
    def state(self) -> _joint.JointState:  # type: ignore[override]
        return _joint.JointState(self._members)

    @property
    def defaults(self) -> Group:  # type: ignore[override]
        """The first member's, for the settings that all have."""
        first, *others = (member.defaults for member in self._members)
        return {name: first[name] for name in first if all(name in other for other in others)}

    @property
    def grad_norm(self) -> torch.Tensor | None:
        """With `max_grad_norm`, the norm that the last step found, over all members."""
        norms = (member.grad_norm for member in self._fused)
        return next((norm for norm in norms if norm is not None), None)

    @property
    def step_skipped(self) -> bool:
        """Whether a `GradScaler` made the last step change nothing, if all members are fused."""
        return any(member.step_skipped for member in self._fused)

    def _list_groups(self) -> list[Group]:
        groups = {
            (key, number): group
            for key, member in self.optimizers_dict.items()
            for number, group in enumerate(member.param_groups)
        }
        self._places |= dict.fromkeys(groups)
        return [groups[place] for place in self._places if place in groups]

    def _check_weights(self) -> None:
        """Says now what would keep a checkpoint from being saved."""
        names = _grouping.names_in(self.model)
        owners: dict[torch.Tensor, str] = {}
        for key, member in self.optimizers_dict.items():
            for weight in (weight for group in member.param_groups for weight in group["params"]):
                _require_name(weight, names, f"the member '{key}'")
                if owners.setdefault(weight, key) != key:
                    warnings.warn(
                        f"the members '{owners[weight]}' and '{key}' both step "
                        f"'{names[weight][0]}', so state_dict() will fail",
                        stacklevel=3,
                    )

    # Stepping.

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """If not, a `GradScaler` does the unscaling and skipping, for all members."""
        return all(isinstance(member, FusedOptimizer) for member in self._members)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Closure) -> float: ...
    def step(self, closure: Closure | None = None) -> float | None:
        """Call `closure` once, if there is one, and then step each member."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step_members()
        return loss

    @outside_dynamo
    def _step_members(self) -> None:
        with _scaling.lent(self, self._members):
            self._join()
            for joint_step in self._joint_steps:
                joint_step()
            for member in self._members:
                if not any(member in joint_step.members for joint_step in self._joint_steps):
                    member.step()

    def _join(self) -> None:
        teams = _joint.find_teams(self._members)
        if teams != [joint_step.members for joint_step in self._joint_steps]:
            self._joint_steps = list(map(_joint.JointStep, teams))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset every member's gradients."""
        for member in self._members:
            member.zero_grad(set_to_none)

    @contextlib.contextmanager
    def hold_updates(self) -> Iterator[None]:
        """A context in which gradients only accumulate, in spite of `in_backward`."""
        with contextlib.ExitStack() as holds:
            for member in self._fused:
                holds.enter_context(member.hold_updates())
            yield

    def register_ddp_hook(self, model: torch.nn.parallel.DistributedDataParallel) -> None:
        """Make `in_backward` wait until `model` has averaged the gradients over its ranks."""
        for member in self._fused:
            member.register_ddp_hook(model)

    def train(self) -> None:
        """Call `train` on the members that have it, as schedule-free rules do."""
        self._call_where_present("train")

    def eval(self) -> None:
        """Likewise for `eval`."""
        self._call_where_present("eval")

    def _call_where_present(self, name: str) -> None:
        for member in self._members:
            if callable(method := getattr(member, name, None)):
                method()

    def add_param_group(self, param_group: Group) -> None:
        """Add a group to "ep" or "non_ep", as its weights decide, or else to the only member."""
        [group] = _grouping.as_groups([param_group])
        names = _grouping.names_in(self.model)
        held = {weight for each in self.param_groups for weight in each["params"]}
        for weight in group["params"]:
            _require_name(weight, names, "the new group")
            if weight in held:
                raise ValueError(f"'{names[weight][0]}' is in a parameter group already")
        keys = set(self.optimizers_dict)
        if keys <= {"ep", "non_ep"}:
            keys = {"ep" if _grouping.is_expert(w) else "non_ep" for w in group["params"]}
        if len(keys) != 1 or not keys <= self.optimizers_dict.keys():
            raise ValueError(
                f"the group belongs to no one member of {self.key_names}; add it with "
                "optimizers_dict[key].add_param_group"
            )
        [key] = keys
        self.optimizers_dict[key].add_param_group(group)
        self._list_groups()
        getattr(self.model, "_ep_param_groups", {}).get(key, []).extend(group["params"])

    # Checkpoints. Importing torch.distributed.checkpoint is slow, so it waits until these run.

    def state_dict(self) -> dict[str, Any]:
        """The members' state and settings in one flat dict, keyed by the weights' names."""
        from torch.distributed.checkpoint import state_dict as dcp

        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        options = dcp.StateDictOptions(flatten_optimizer_state_dict=True)
        union: dict[str, Any] = {}
        for key, member in self.optimizers_dict.items():
            flat = dcp.get_optimizer_state_dict(self.model, member, options=options)
            if shared := union.keys() & flat.keys():
                raise KeyError(f"the member '{key}' and an earlier one both have '{min(shared)}'")
            union |= flat
        for after in self._optimizer_state_dict_post_hooks.values():
            union = union if (changed := after(self, union)) is None else changed
        return union

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load such a dict. If any member refuses it, all stay as they were."""
        flat = dict(state_dict)
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            flat = flat if (changed := before(self, flat)) is None else changed
        if "param_groups" in flat:
            raise ValueError("expected the flat state_dict of a MultiOptimizer, found a nested one")
        with contextlib.ExitStack() as undo:
            for key, member in self.optimizers_dict.items():
                # Loading replaces a member's groups and state, and leaves the old ones untouched.
                undo.callback(member.__setstate__, member.__getstate__())
                self._load_member(key, flat)
            undo.pop_all()
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    def _load_member(self, key: str, flat: dict[str, Any]) -> None:
        from torch.distributed.checkpoint import state_dict as dcp

        member = self.optimizers_dict[key]
        options = dcp.StateDictOptions(flatten_optimizer_state_dict=True)
        try:
            if isinstance(member, FusedOptimizer):
                flat = _flat.unflatten(flat, self.model, member)
            dcp.set_optimizer_state_dict(self.model, member, flat, options=options)
        except KeyError as error:
            raise ValueError(f"the member '{key}': the checkpoint lacks {error}") from None
        except (ValueError, RuntimeError) as error:
            # Torch raises the plain kind for missing state; others are no fault of the checkpoint.
            if isinstance(error, RuntimeError) and type(error) is not RuntimeError:
                raise
            raise ValueError(f"the member '{key}': {error}") from None


def _require_name(weight: torch.Tensor, names: _grouping.Names, holder: str) -> None:
    if weight not in names:
        raise ValueError(
            f"{holder} has a weight of shape {tuple(weight.shape)} that is not the model's, and so "
            "has no name to be saved under"
        )
