"""Prodigy's estimate of the distance, which all groups share."""

import pytest
import torch

import fusestep.optim
from support.checks import assert_identical, refused
from support.storage import pooled_state
from support.table import PRODIGY
from support.tensors import exact, noise, parameters_of, set_gradients, train, weights


def separately(params):
    return [{"params": [param]} for param in params]


def descend(optimizer, steps, resting=lambda step: None):
    """Toward a point at a distance of about 1 for each element. Returns d after each step."""
    path = []
    for step in range(steps):
        for index, param in enumerate(parameters_of(optimizer)):
            goal = noise(param.shape, 50 + index).to(param)
            param.grad = None if index == resting(step) else param.detach() - goal
        optimizer.step()
        path.append([float(group["d"]) for group in optimizer.param_groups])
    return torch.tensor(path, dtype=torch.float64)


@pytest.mark.parametrize(
    "resting", [lambda step: None, lambda step: step % 4], ids=["all", "turns"]
)
def test_d_grows_as_in_the_original(resting):
    settings = {"d0": 1e-3, "use_bias_correction": True, "betas": (0.8, 0.9)}
    copies = [torch.nn.Parameter(exact(param)) for param in weights()]
    want = descend(PRODIGY.reference.build(separately(copies), **settings), 30, resting)
    got = descend(fusestep.optim.Prodigy(separately(weights()), **settings), 30, resting)
    assert want[-1, 0] > 100 * settings["d0"]
    # The first steps, of 5e-4, are rounded into weights of 0.1, and d inherits that error.
    torch.testing.assert_close(got, want, rtol=2.0**-24 * 0.1 / 5e-4, atol=0)


def test_a_new_group_starts_from_the_present_estimate():
    optimizer = fusestep.optim.Prodigy(weights(), d0=1e-3)
    assert optimizer.param_groups[0]["d"] == 1e-3
    descend(optimizer, 5)
    optimizer.add_param_group({"params": weights([(5,)])})
    descend(optimizer, 2)
    first, second = map(pooled_state, optimizer.param_groups)
    assert first == second
    assert first["k"] == 7


def test_a_group_with_no_rate_stands_still_and_has_no_say():
    *moving, still = weights()
    optimizer = train(PRODIGY.build([{"params": moving}, {"params": [still], "lr": 0}]), 4)
    alone = train(PRODIGY.build(weights()[:-1]), 4)
    assert_identical([*moving, still], [*parameters_of(alone), weights()[-1]])
    assert pooled_state(optimizer.param_groups[1]) == pooled_state(alone.param_groups[0])


def test_nothing_moves_before_a_gradient_is_other_than_zero():
    params = weights()
    optimizer = PRODIGY.build(params)
    for param in params:
        param.grad = torch.zeros_like(param)
    optimizer.step()
    assert_identical(params, weights())
    train(optimizer, 3)
    assert_identical(params, parameters_of(train(PRODIGY.build(weights()), 3)))


@pytest.mark.parametrize(
    ("name", "value"), [("d0", 0.5), ("d_coef", 2), ("growth_rate", 1.1), ("betas", (0.5, 0.5))]
)
def test_groups_must_agree_on_what_decides_d(name, value):
    optimizer = train(PRODIGY.build(separately(weights())), 1)
    optimizer.param_groups[2][name] = value
    set_gradients(parameters_of(optimizer))
    with refused(optimizer, ValueError, "group 2", name):
        optimizer.step()


def test_the_type_of_f16_weights_is_refused_for_state():
    weight = torch.nn.Parameter(torch.ones(3, dtype=torch.float16))
    with pytest.raises(ValueError, match="state_format cannot be 'f16'"):
        PRODIGY.build([weight], state_format="weight")


@pytest.mark.parametrize("state_format", ["f16", {"exp_avg_sq": "f16"}], ids=str)
def test_f16_state_is_refused(state_format):
    with pytest.raises(ValueError, match="state_format cannot be 'f16'"):
        PRODIGY.build(weights(), state_format=state_format)
    optimizer = train(PRODIGY.build(weights()), 1)
    optimizer.param_groups[0]["state_format"] = state_format
    with refused(optimizer, ValueError, "state_format cannot be 'f16'"):
        optimizer.step()
