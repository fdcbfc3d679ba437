"""Adafactor, against its reference and against torch's."""

import pytest
import torch

import fusestep.optim
from support.checks import assert_trains_like, checked_step, checked_training
from support.storage import formats_of
from support.table import ADAFACTOR
from support.tensors import DTYPES, exact, gradient, parameter, weights

SHAPES = [(19, 37), (3, 2, 5, 3), (75,), ()]

OPTIONS = {
    "defaults": {},
    "lr above 1/sqrt(t)": {"lr": 0.6},
    "beta2_decay": {"beta2_decay": -0.3},
    "no memory": {"beta2_decay": 0.0},
    "floor under the variance": {"eps": (0.4, 1e-3)},
    "floor under the weight's size": {"eps": (None, 0.5)},
    "d": {"d": 1.2},
    "weight_decay": {"weight_decay": 0.3},
    "maximize": {"maximize": True},
}


@pytest.mark.standin
@pytest.mark.parametrize("keywords", OPTIONS.values(), ids=OPTIONS)
def test_a_run_follows_torch(keywords):
    params = weights(SHAPES)
    optimizer = fusestep.optim.Adafactor(params, **keywords)
    # Left to itself, torch would take the epsilon of f64 for the copies.
    first, second = keywords.get("eps", (None, 1e-3))
    theirs = keywords | {"eps": (first or torch.finfo(torch.float32).eps, second)}
    peer = assert_trains_like(optimizer, lambda copies: torch.optim.Adafactor(copies, **theirs), 7)
    for param, state in zip(params, peer.state.values(), strict=True):
        got = {name: tensor.shape for name, tensor in optimizer.state[param].items()}
        assert got == {name: tensor.shape for name, tensor in state.items()}


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_the_default_epsilon_is_that_of_the_weight(dtype):
    eps = torch.finfo(dtype).eps
    params = weights(SHAPES, dtype)
    optimizer = ADAFACTOR.build(params, eps=(None, 1e-3))
    for step in range(2):
        for param in params:
            param.grad = (eps * gradient(param.shape, step)).to(dtype)
        checked_step(optimizer, ADAFACTOR.setting(eps=(eps, 1e-3)))


@pytest.mark.parametrize("fmt", ["bf16", "f16", "dynamic8"])
def test_factors_stay_f32_in_any_format(fmt):
    params = weights([(67, 63), (4100,)])
    optimizer = ADAFACTOR.build(params, state_format=fmt)
    checked_training(optimizer, ADAFACTOR, steps=3)
    got = [formats_of(optimizer.state[param]) for param in params]
    assert got == [{"row_var": "f32", "col_var": "f32"}, {"variance": fmt}]


def test_a_weight_of_zeros_starts_to_move():
    params = [parameter(torch.zeros(shape)) for shape in SHAPES]
    checked_training(ADAFACTOR.build(params), ADAFACTOR)
    assert all(exact(param).abs().min() > 0 for param in params)


@pytest.mark.standin
@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1e-6, 1e15])
def test_gradients_whose_factors_have_no_product_in_f32(scale):
    params = weights(SHAPES)
    optimizer = ADAFACTOR.build(params)
    for step in range(2):
        for param in params:
            param.grad = scale * gradient(param.shape, step)
        checked_step(optimizer, ADAFACTOR)
