"""LAMB, against its reference and against timm's."""

from functools import partial

import pytest
import torch

import fusestep.optim
from support.checks import assert_trains_like, checked_step, checked_training
from support.storage import FORMATS, formats_of
from support.table import LAMB
from support.tensors import DTYPES, falling, parameter, set_gradients, weights

SHAPES = [(19, 37), (3, 2, 5, 3), (75,)]

OPTIONS = {
    "defaults": {},
    "numbers": {"lr": 0.02, "betas": (0.7, 0.9), "eps": 0.01, "weight_decay": 0.3},
    "no clipping": {"max_grad_norm": None},
    "clipping at times": {"max_grad_norm": 10.0},
    "bias_correction": {"bias_correction": False},
    "grad_averaging": {"grad_averaging": False},
    "no decay, no adaptation": {"weight_decay": 0.0},
    "always_adapt": {"weight_decay": 0.0, "always_adapt": True},
    # A large eps shrinks the update, so that the trust ratio is above 1.
    "trust_clip": {"trust_clip": True, "eps": 0.1},
    "caution": {"caution": True},
    "decoupled_decay": {"decoupled_decay": True, "weight_decay": 0.3},
    "corrected without decoupled": {"corrected_weight_decay": True, "weight_decay": 0.3},
    "corrected": {"decoupled_decay": True, "corrected_weight_decay": True, "weight_decay": 0.3},
    "all at once": {
        "bias_correction": False,
        "grad_averaging": False,
        "trust_clip": True,
        "always_adapt": True,
        "caution": True,
        "decoupled_decay": True,
        "corrected_weight_decay": True,
    },
}


@pytest.mark.parametrize(
    "keywords",
    [
        pytest.param(keywords, id=name, marks=[pytest.mark.standin] * (name == "all at once"))
        for name, keywords in OPTIONS.items()
    ],
)
def test_a_run_follows_timm(keywords):
    ours, theirs = (
        partial(library.Lamb, **{"lr": 0.05} | keywords)
        for library in (fusestep.optim, pytest.importorskip("timm.optim"))
    )
    assert_trains_like(falling(ours, weights(SHAPES)), partial(falling, theirs), 7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fmt", FORMATS)
def test_each_step_is_the_reference_correctly_rounded(dtype, fmt):
    params = weights(SHAPES, DTYPES[dtype])
    optimizer = LAMB.build(params, state_format=fmt, min_8bit_size=1)
    checked_training(optimizer, LAMB, steps=4)
    assert set(formats_of(optimizer.state[params[0]]).values()) == {fmt}


@pytest.mark.standin
def test_the_trust_ratio_is_one_where_either_norm_is_zero():
    row = LAMB.setting(weight_decay=0.0, always_adapt=True)
    params = [parameter(torch.zeros(70)), *weights([(70,)])]
    set_gradients(params)
    params[1].grad.zero_()
    checked_step(row.build(params), row)


def test_caution_with_no_agreement_anywhere():
    row = LAMB.setting(caution=True)
    [param] = weights([(70,)])
    optimizer = row.build([param])
    for value in (0.3, -0.01):
        param.grad = torch.full_like(param, value)
        checked_step(optimizer, row)


def test_decay_may_start_and_stop_between_steps():
    optimizer = LAMB.build(weights(SHAPES))
    for step, decay in enumerate([0.0, 0.2, 0.0]):
        optimizer.param_groups[0]["weight_decay"] = decay
        checked_training(optimizer, LAMB.setting(weight_decay=decay), steps=1, start=step)
