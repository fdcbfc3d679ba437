"""Saving, resuming, and loading into another format."""

import itertools

import pytest
import torch

from support.checks import (
    UPDATE_ERROR,
    assert_identical,
    assert_resumes,
    assert_stores,
    checked_training,
    group_settings,
    snapshot,
    states,
)
from support.storage import FORMATS, decode_state, formats_of
from support.table import CLASSES, LIKE_TORCH, WITH_MOMENTS
from support.tensors import DTYPES, parameters_of, through_a_file, train, twins, weights


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.each_rule
def test_resuming_changes_no_bit(rule, dtype, fmt):
    row = rule.using(state_format=fmt, min_8bit_size=50)
    assert_resumes(row.build, weights(dtype=DTYPES[dtype]), saved_at=2)


@pytest.mark.standin
@pytest.mark.parametrize("row", CLASSES, ids=str)
def test_every_class_resumes_with_its_default_format(row):
    assert_resumes(row.build, weights([(4100,), (70,)], torch.bfloat16), saved_at=2)


@pytest.mark.standin
def test_resuming_from_before_the_first_step(stored_rule):
    assert_resumes(stored_rule.build, weights(), saved_at=0)


@pytest.mark.standin
def test_resuming_with_a_frozen_parameter(stored_rule):
    params = weights()
    params[0].requires_grad_(False)
    assert_resumes(stored_rule.build, params, saved_at=2)


@pytest.mark.parametrize("saved_after", [0, 2])
def test_rewinding_an_optimizer_that_has_moved_on(stored_rule, saved_after):
    optimizer = train(stored_rule.build(weights()), saved_after)
    checkpoint, want = through_a_file(optimizer.state_dict()), states(optimizer)
    train(optimizer, 2, start=saved_after).load_state_dict(checkpoint)
    assert_identical(states(optimizer), want)
    checked_training(optimizer, stored_rule)


@pytest.mark.parametrize("steps", [0, 2])
def test_loading_its_own_live_state_changes_nothing(stored_rule, steps):
    reloaded, plain = (train(stored_rule.build(weights()), steps) for _ in range(2))
    reloaded.load_state_dict(reloaded.state_dict())
    assert_identical(snapshot(train(reloaded, 2)), snapshot(train(plain, 2)))


def test_the_checkpoint_names_its_rule_and_version_inside_each_group(rule):
    # torch's distributed checkpoints drop any other key at the top.
    checkpoint = rule.build([{"params": [param]} for param in weights()]).state_dict()
    assert checkpoint.keys() == {"state", "param_groups"}
    for group in checkpoint["param_groups"]:
        assert isinstance(group["fusestep_rule"], str)
        assert group["fusestep_version"] == 1


@pytest.mark.rules(LIKE_TORCH)
def test_hyperparameters_come_from_the_checkpoint(rule):
    source = train(rule.build(weights()), 1)
    target = rule.build(twins(parameters_of(source)), **rule.without_decay().settings | {"lr": 0.5})
    target.load_state_dict(through_a_file(source.state_dict()))
    assert group_settings(target) == group_settings(source)
    checked_training(target, rule)


def test_loading_shares_nothing_with_the_source(stored_rule):
    source, target = train(stored_rule.build(weights()), 2), stored_rule.build(weights())
    tensors, settings = snapshot(source), group_settings(source)
    target.load_state_dict(source.state_dict())
    target.param_groups[0]["lr"] = 0.5
    train(target, 2)
    assert_identical(snapshot(source), tensors)
    assert group_settings(source) == settings


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("fmt", FORMATS)
def test_the_default_format_gives_way_to_the_checkpoint(rule, fmt, dtype):
    source = train(rule.build(weights([(4100,), (70,)], DTYPES[dtype]), state_format=fmt), 2)
    target = rule.build(twins(parameters_of(source)))
    target.load_state_dict(through_a_file(source.state_dict()))
    assert_identical(snapshot(train(target, 2)), snapshot(train(source, 2)))


@pytest.mark.standin
@pytest.mark.parametrize(("saved", "chosen"), list(itertools.permutations(FORMATS, 2)))
@pytest.mark.rules(WITH_MOMENTS)
def test_an_explicit_format_converts_the_checkpoint(rule, saved, chosen):
    source = train(rule.build(weights([(4100,)]), state_format=saved), 2)
    target = rule.build(twins(parameters_of(source)), state_format=chosen)
    target.load_state_dict(through_a_file(source.state_dict()))

    [old], [new] = states(source), states(target)
    assert new["step"] == 2
    assert formats_of(new) == dict.fromkeys(formats_of(old), chosen)
    assert any(name.endswith("_absmax") for name in new) == (chosen == "dynamic8")
    for name, want in decode_state(old).items():
        assert_stores(decode_state(new)[name], want, chosen, name, UPDATE_ERROR * want.norm())

    checked_training(target, rule)
    assert formats_of(states(target)[0]) == formats_of(new)
