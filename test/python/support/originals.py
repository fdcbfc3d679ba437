"""Other libraries' own classes, run in f64 in the form of a reference."""

import contextlib
import warnings
from dataclasses import dataclass
from functools import partial

import pytest
import torch

# ADOPT's package uses parts of torch that are on their way out.
DEPRECATED = ".*(is_compiling|graph_capture_health_check)"


@contextlib.contextmanager
def in_f64():
    """torch keeps a parameter's scalars in the default type."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@dataclass(frozen=True)
class Original:
    module: str
    name: str

    pooled = ()
    """The state that it keeps in a group."""
    spans_groups = False
    """Whether all groups share that."""

    @property
    def cls(self):
        return getattr(pytest.importorskip(self.module), self.name)

    def build(self, params, **settings):
        """Takes the keywords of the class here."""
        return self.cls(params, **settings)

    def step_group(self, members, pooled, **settings):
        if self.pooled and members:
            return self._step(members, pooled, settings)
        # Some count steps for a whole group.
        return [self._step([member], {}, settings)[0][0] for member in members], pooled

    def _step(self, members, pooled, settings):
        params = [p.clone() for p, *_ in members]
        # Some take a rate of zero from a scheduler, but not from their constructors.
        stopped = settings.get("lr") == 0
        with in_f64(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", DEPRECATED)
            optimizer = self.build(params, **settings | ({"lr": 1.0} if stopped else {}))
            [group] = optimizer.param_groups
            group["lr"] *= not stopped
            for param, (_, g, state, t) in zip(params, members, strict=True):
                param.grad = g.clone()
                if state:
                    theirs = {name: self._theirs(name, x.clone()) for name, x in state.items()}
                    optimizer.state[param] = theirs | {"step": torch.tensor(t - 1.0)}
                group["step"] = t - 1
            group.update(pooled)
            optimizer.step()
        results = [(param.detach(), self.state_of(optimizer, param)) for param in params]
        return results, {name: group[name] for name in self.pooled if group.get(name)}

    def state_of(self, optimizer, param):
        return {
            name: self._ours(name, value, param)
            for name, value in optimizer.state[param].items()
            if name not in ("step", "RMS")
        }

    def pooled_error(self, members, before, after, relative):
        """The relative error allowed in the group's state, given that of a sum of like signs."""
        return 1e-14

    # A state's shape in the original, and here.

    def _theirs(self, name, value):
        return value

    def _ours(self, name, value, param):
        return value


class Cautious(Original):
    @property
    def cls(self):
        return partial(super().cls, caution=True)


class Adopt(Original):
    def build(self, params, clip_lambda="default", **settings):
        if clip_lambda != "default":
            settings["clip_lambda"] = clip_lambda and (lambda step: step**clip_lambda)
        return super().build(params, **settings)


class Came(Original):
    def _theirs(self, name, value):
        axis = {"row": -1, "col": -2}.get(name[-3:])
        return value.squeeze(axis) if axis else value

    def _ours(self, name, value, param):
        axis = {"row": -1, "col": -2}.get(name[-3:])
        return value.unsqueeze(axis) if axis else value


class ScheduleFree(Original):
    pooled = ("k", "weight_sum", "lr_max", "scheduled_lr")

    def build(self, params, **settings):
        optimizer = super().build(params, **settings)
        optimizer.train()
        return optimizer


class Prodigy(Original):
    pooled = ("k", "d", "d_max", "d_numerator", "d_denom", "d_hat")
    spans_groups = True

    def pooled_error(self, members, before, after, relative):
        # The terms of the numerator's sum cancel one another, and then the old numerator.
        terms = torch.cat([(g * (s.get("p0", p) - p)).flatten() for p, g, s, _ in members])
        if not terms.any():
            return relative
        old, new = (abs(pooled.get("d_numerator", 0)) for pooled in (before, after))
        return relative * float(terms.abs().sum() / terms.sum().abs()) * (1 + old / new)

    def _theirs(self, name, value):
        return value.flatten() if name in ("s", "p0") else value

    def _ours(self, name, value, param):
        return value.expand(param.numel()).view_as(param) if name in ("s", "p0") else value
