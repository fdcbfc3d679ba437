"""Classes made from a spec file."""

from pathlib import Path

import pytest
import torch

import fusestep.optim
from support.checks import assert_identical, snapshot
from support.tensors import train, weights

ADAMW_SPEC = Path(__file__).parents[2] / "optimizers" / "adamw.mlir"


@pytest.mark.parametrize("path", [ADAMW_SPEC, str(ADAMW_SPEC)], ids=["Path", "str"])
def test_gives_an_optimizer_class(path):
    assert issubclass(fusestep.load(path), torch.optim.Optimizer)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"lr": 0.02, "eps": 1e-3, "weight_decay": 0.3},
        {"amsgrad": True, "maximize": True},
        {"state_format": "dynamic8", "min_8bit_size": 1},
    ],
    ids=["defaults", "hyperparameters", "options", "format"],
)
def test_steps_like_the_shipped_class(keywords):
    loaded = train(fusestep.load(ADAMW_SPEC)(weights(), **keywords), 3)
    shipped = train(fusestep.optim.AdamW(weights(), **keywords), 3)
    assert_identical(snapshot(loaded), snapshot(shipped))


def test_a_keyword_that_the_spec_lacks_is_refused():
    with pytest.raises(TypeError, match="nesterov"):
        fusestep.load(ADAMW_SPEC)(weights(), nesterov=True)


def test_a_value_outside_the_range_in_the_spec_is_refused():
    with pytest.raises(ValueError, match="lr"):
        fusestep.load(ADAMW_SPEC)(weights(), lr=-1.0)
