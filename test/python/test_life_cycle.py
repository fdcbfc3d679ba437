"""Tied weights, copies of an optimizer, and its end."""

import copy
import gc
import weakref

import pytest
import torch

from support.checks import assert_identical, checked_step, checked_training, snapshot
from support.tensors import DUPLICATORS, set_gradients, train, weights


def test_tied_weights_are_updated_once(stored_rule):
    [shared] = weights([(5, 7)])
    model = torch.nn.ModuleList([torch.nn.Embedding(5, 7), torch.nn.Linear(7, 5, bias=False)])
    model[0].weight = model[1].weight = shared
    optimizer = stored_rule.build(model.parameters())
    model[1](model[0](torch.arange(5, device=shared.device))).square().sum().backward()
    checked_step(optimizer, stored_rule)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_a_weight_listed_twice_is_updated_once(stored_rule):
    shared, other = weights([(300,), (3,)])
    optimizer = stored_rule.build([shared, other, shared])
    for step in range(2):
        set_gradients([shared, other], step)
        checked_step(optimizer, stored_rule)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("duplicate", DUPLICATORS)
def test_a_copy_is_independent_and_steps_alike(stored_rule, duplicate, steps):
    original = train(stored_rule.build(weights()), steps)
    before = snapshot(original)
    twin = train(duplicate(original), 2, start=steps)
    assert type(twin) is type(original)
    assert_identical(snapshot(original), before)
    assert_identical(snapshot(twin), snapshot(train(original, 2, start=steps)))


def test_a_copy_outlives_its_original(stored_rule):
    twin = copy.deepcopy(train(stored_rule.build(weights()), 2))
    checked_training(twin, stored_rule)


def test_a_dropped_optimizer_frees_its_state(rule):
    params = weights()
    optimizer = train(rule.build(params), 2)
    watched = [weakref.ref(item) for item in (optimizer, *optimizer.state[params[0]].values())]
    del optimizer
    # The collector is slow, and seldom needed.
    if watched[0]():
        gc.collect()
    assert [ref() for ref in watched] == [None] * len(watched)


def test_a_released_gradient_is_freed(rule):
    params = weights()
    optimizer = train(rule.build(params), 2)
    set_gradients(params)
    watched = weakref.ref(params[0].grad)
    optimizer.step()
    optimizer.zero_grad()
    assert watched() is None
