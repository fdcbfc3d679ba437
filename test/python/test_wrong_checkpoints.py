"""A checkpoint that does not fit is refused, and the optimizer is as it was."""

import copy

import pytest

from support.checks import checked_training, refused, states
from support.storage import formats_of, precise_in
from support.table import (
    ADAFACTOR,
    ADAM,
    ADEMAMIX,
    ASGD,
    AUTOMAGIC3,
    AUTOMAGIC4,
    CAME,
    GALORE,
    LOMO,
    WITH_MOMENTS,
    all_but,
)
from support.tensors import in_two_groups, train, weights

# The fault is always in the last parameter, after others that could have been loaded.
SHAPES = [(70,), (3,), (9, 31)]
CULPRIT = "parameter 1 of group 1"


def build(row, shapes=SHAPES, **keywords):
    return row.build(in_two_groups(weights(shapes)), **keywords)


def checkpoint_of(row, shapes=SHAPES):
    """Differs from the optimizer under test in state and settings, so a partial load shows."""
    return copy.deepcopy(train(build(row, shapes, lr=0.03), 3).state_dict())


def assert_refused(row, checkpoint, *phrases):
    optimizer = train(build(row), 1)
    with refused(optimizer, ValueError, *phrases):
        optimizer.load_state_dict(checkpoint)
    checked_training(optimizer, row, steps=1)


def test_another_rule(rule):
    # AdEMAMix's state includes Adam's, so only the rule's name tells them apart.
    checkpoint = checkpoint_of(ADAM if rule.class_name == "AdEMAMix" else ADEMAMIX)
    assert_refused(rule, checkpoint, checkpoint["param_groups"][0]["fusestep_rule"])


def test_a_newer_version(rule):
    checkpoint = checkpoint_of(rule)
    checkpoint["param_groups"][1]["fusestep_version"] = 99
    assert_refused(rule, checkpoint, "version", "99")


@pytest.mark.rules([*all_but(GALORE, among=WITH_MOMENTS), ASGD])
@pytest.mark.parametrize("shape", [(9, 32), (31, 9)], ids=["larger", "same size"])
def test_another_shape(stored_rule, shape):
    checkpoint = checkpoint_of(stored_rule, [*SHAPES[:-1], shape])
    assert_refused(stored_rule, checkpoint, CULPRIT, r"9\D+31", r"{}\D+{}".format(*shape))


@pytest.mark.rules([ADAFACTOR, AUTOMAGIC3, AUTOMAGIC4, CAME, GALORE])
@pytest.mark.parametrize("shape", [(9, 32), (31, 9), (279,), (1, 9, 31)], ids=str)
def test_factors_of_another_shape(rule, shape):
    assert_refused(rule, checkpoint_of(rule, [*SHAPES[:-1], shape]), CULPRIT)


def test_another_number_of_parameters(rule):
    assert_refused(rule, checkpoint_of(rule, SHAPES[:-1]), "group")


def test_another_number_of_groups(rule):
    assert_refused(rule, train(rule.build(weights(SHAPES)), 1).state_dict(), "group")


@pytest.mark.rules(all_but(LOMO))
def test_a_truncated_tensor(stored_rule):
    for name in [name for name, t in checkpoint_of(stored_rule)["state"][2].items() if t.dim()]:
        checkpoint = checkpoint_of(stored_rule)
        checkpoint["state"][2][name] = checkpoint["state"][2][name][:-1]
        assert_refused(stored_rule, checkpoint, CULPRIT, name)


@pytest.mark.rules(all_but(LOMO))
def test_a_missing_tensor(stored_rule):
    for name in states(train(build(stored_rule), 1))[2]:
        checkpoint = checkpoint_of(stored_rule)
        del checkpoint["state"][2][name]
        assert_refused(stored_rule, checkpoint, CULPRIT, name)


@pytest.mark.rules(all_but(LOMO))
def test_a_tensor_in_no_known_format(rule):
    checkpoint = checkpoint_of(rule)
    state = checkpoint["state"][2]
    name = min(n for n in [*formats_of(state), *precise_in(state)] if not n.startswith("fusestep_"))
    state[name] = state[name].int()
    assert_refused(rule, checkpoint, CULPRIT, name)


@pytest.mark.rules(all_but(LOMO))
def test_a_named_parameter_is_called_by_its_name(rule):
    def named(shapes):
        return rule.build(
            list(zip(["embed", "head.bias", "head.weight"], weights(shapes), strict=True))
        )

    checkpoint = train(named([*SHAPES[:-1], (5, 5)]), 1).state_dict()
    optimizer = named(SHAPES)
    with refused(optimizer, ValueError, r"head\.weight"):
        optimizer.load_state_dict(checkpoint)
