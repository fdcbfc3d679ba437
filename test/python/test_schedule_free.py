"""The two modes of schedule-free AdamW."""

import pytest
import torch

import fusestep.optim
from support.checks import (
    arithmetic_error,
    assert_identical,
    assert_trains_like,
    checked_training,
    refused,
    snapshot,
    states,
)
from support.table import SCHEDULE_FREE
from support.tensors import exact, parameters_of, set_gradients, train, twins, weights


def original(params):
    return SCHEDULE_FREE.reference.build(params, **SCHEDULE_FREE.settings)


def values(optimizer):
    return torch.cat([exact(param).flatten() for param in parameters_of(optimizer)])


def test_each_mode_has_the_originals_weights():
    def groups(params):
        return [{"params": params[:1], "betas": (0.6, 0.9)}, {"params": params[1:]}]

    optimizer = SCHEDULE_FREE.build(groups(weights()))
    peer = assert_trains_like(optimizer, lambda copies: original(groups(copies)), 5)
    # The first group's average lies 1 / 0.6 times as far from z as its weight does.
    allowed = 4 * (values(optimizer) - values(peer)).norm()
    for mode in ("eval", "eval", "train", "train"):
        before = values(peer)
        getattr(optimizer, mode)()
        getattr(peer, mode)()
        allowed += arithmetic_error(before, values(peer))
        assert (values(optimizer) - values(peer)).norm() <= allowed
        assert {group["train_mode"] for group in optimizer.param_groups} == {mode == "train"}


@pytest.mark.standin
@pytest.mark.parametrize("storage", [{}, {"offload": True}], ids=["plain", "offload"])
def test_a_change_of_mode_moves_only_weights_that_have_stepped(storage):
    params = weights()
    params[1].requires_grad_(False)
    optimizer = train(SCHEDULE_FREE.build(params, **storage), 3)
    kept, gradients = states(optimizer), [param.grad for param in params]
    y, z = exact(params[0]), exact(kept[0]["z"])
    beta = SCHEDULE_FREE.settings["betas"][0]
    x = (y - (1 - beta) * z) / beta
    optimizer.eval()
    assert (exact(params[0]) - x).norm() <= arithmetic_error(y, x)
    assert_identical(params[1], weights()[1])
    assert_identical(states(optimizer), kept)
    assert all(param.grad is grad for param, grad in zip(params, gradients, strict=True))


def test_nor_those_whose_state_was_made_for_a_checkpoint():
    optimizer = SCHEDULE_FREE.build(weights())
    assert optimizer.state
    assert all("z" in state for state in states(optimizer))
    optimizer.eval()
    assert_identical(parameters_of(optimizer), weights())


def test_a_master_keeps_the_bits_that_a_change_of_mode_would_lose():
    [param] = weights([(300,)], torch.bfloat16)
    optimizer = train(SCHEDULE_FREE.build([param], master_weights="f32"), 4)
    master = optimizer.state[param]["master_weight"]
    y = exact(master)
    optimizer.eval()
    x = exact(master)
    assert (x - y).norm() > 1e-3 * y.norm()
    assert_identical(param.detach(), master.bfloat16())
    optimizer.train()
    assert (exact(master) - y).norm() <= 2 * arithmetic_error(y, x)


def test_a_graph_from_before_a_change_of_mode_raises():
    optimizer = train(SCHEDULE_FREE.build(weights()), 2)
    loss = parameters_of(optimizer)[0].square().sum()
    optimizer.eval()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_step_is_refused_until_training_begins():
    params = weights()
    optimizer = fusestep.optim.AdamWScheduleFree(params)
    set_gradients(params)
    with refused(optimizer, RuntimeError, r"optimizer\.train\(\)"):
        optimizer.step()


def test_so_is_a_step_in_backward():
    params = weights()
    optimizer = SCHEDULE_FREE.build(params, in_backward=True)
    optimizer.eval()
    with refused(optimizer, RuntimeError, r"optimizer\.train\(\)"):
        params[0].sum().backward()


def test_a_new_group_takes_the_present_mode():
    optimizer = train(SCHEDULE_FREE.build(weights()), 2)
    optimizer.add_param_group({"params": weights([(5,)])})
    checked_training(optimizer, SCHEDULE_FREE)


def test_a_checkpoint_brings_its_mode():
    source = train(SCHEDULE_FREE.build(weights()), 3)
    source.eval()
    target = SCHEDULE_FREE.build(twins(parameters_of(source)))
    target.load_state_dict(source.state_dict())
    for optimizer in (source, target):
        optimizer.train()
        train(optimizer, 2, start=3)
    assert_identical(snapshot(target), snapshot(source))
