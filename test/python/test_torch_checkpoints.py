"""A run begun with torch.optim continues here."""

import pytest
import torch

from fusestep import optim
from support.tensors import exact, parameter, parameters_of, train, weights


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3}),
        ("SGD", {}),
        ("Adafactor", {"weight_decay": 0.1}),
    ],
)
def test_the_run_continues(name, settings):
    theirs = train(getattr(torch.optim, name)(weights(), lr=0.01, **settings), 3)
    starts = [exact(param) for param in parameters_of(theirs)]
    ours = getattr(optim, name)([parameter(start) for start in starts])
    ours.load_state_dict(theirs.state_dict())
    pairs = (parameters_of(train(optimizer, 3, start=3)) for optimizer in (ours, theirs))
    for start, got, want in zip(starts, *pairs, strict=True):
        assert (exact(got) - exact(want)).norm() <= 1e-5 * (exact(want) - start).norm()
