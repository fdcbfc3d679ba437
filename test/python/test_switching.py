"""Runs that come from torch.optim or DeepSpeed, and runs that go back to torch.optim."""

import copy

import pytest
import torch

from fusestep import optim
from support.checks import (
    UPDATE_ERROR,
    assert_continue_alike,
    assert_identical,
    assert_stores,
    refused,
    states,
)
from support.storage import decode_state, formats_of
from support.tensors import (
    exact,
    load_data,
    parameter,
    parameters_of,
    repickle,
    train,
    twins,
    weights,
)


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(
    ("name", "settings", "target"),
    [
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}, "Adam"),
        ("AdamW", {"maximize": True}, "AdamW"),
        ("AdamW", {}, "Adam"),
        ("AdamW32bit", {}, "AdamW"),
        ("CPUAdam", {"adamw_mode": False, "weight_decay": 0.1}, "Adam"),
        ("SGD", {"momentum": 0.9, "dampening": 0.3}, "SGD"),
        ("SGD", {}, "SGD"),
        ("Adafactor", {"weight_decay": 0.1}, "Adafactor"),
        ("Adadelta", {}, "Adadelta"),
        ("Adagrad", {"initial_accumulator_value": 0.5, "lr_decay": 0.1}, "Adagrad"),
        ("Adamax", {}, "Adamax"),
        ("ASGD", {"lambd": 0.3, "t0": 1}, "ASGD"),
        ("NAdam", {}, "NAdam"),
        ("RAdam", {}, "RAdam"),
        ("RMSprop", {"momentum": 0.9, "centered": True}, "RMSprop"),
        ("Rprop", {}, "Rprop"),
    ],
)
def test_a_run_goes_to_torch(name, settings, target, steps):
    ours = train(getattr(optim, name)(weights(), lr=0.01, **settings), steps)
    theirs = getattr(torch.optim, target)(twins(parameters_of(ours)))
    ours.export_to(theirs)
    assert_continue_alike(ours, theirs)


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
def test_a_run_comes_from_torch(name, settings):
    theirs = train(getattr(torch.optim, name)(weights(), lr=0.01, **settings), 3)
    ours = getattr(optim, name)(twins(parameters_of(theirs)))
    ours.load_state_dict(theirs.state_dict())
    assert_continue_alike(ours, theirs)


def test_muon_goes_to_torch():
    ours = train(optim.Muon(weights([(9, 31)]), lr=0.02, adjust_lr_fn="match_rms_adamw"), 3)
    theirs = torch.optim.Muon(twins(parameters_of(ours)))
    ours.export_to(theirs)
    assert theirs.param_groups[0]["adjust_lr_fn"] == "match_rms_adamw"
    # Both orthogonalize in bf16, so only the buffers can be compared closely.
    got, want = (states(train(each, 1, start=3))[0]["momentum_buffer"] for each in (theirs, ours))
    assert (got - want).norm() <= UPDATE_ERROR * want.norm()


def test_torch_gets_decoded_state_a_schedule_and_none_of_our_keywords():
    ours = optim.AdamW8bit(weights(), min_8bit_size=1)
    torch.optim.lr_scheduler.ExponentialLR(ours, 0.5)
    theirs = torch.optim.AdamW(twins(parameters_of(train(ours, 2))))
    keys = theirs.param_groups[0].keys() | {"initial_lr"}
    ours.export_to(theirs)
    assert theirs.param_groups[0].keys() == keys
    got, want = (list(map(decode_state, states(each))) for each in (theirs, ours))
    torch.testing.assert_close(got, want, rtol=10 * 2.0**-24, atol=0)
    assert set(formats_of(states(theirs)[0]).values()) == {"f32"}


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: torch.optim.SGD(weights()), "rule 'adam', found torch.optim.sgd.SGD"),
        (lambda: optim.Adam(weights()), "found fusestep.optim.Adam"),
        (lambda: torch.optim.AdamW(weights()), "decoupled_weight_decay=False"),
        (lambda: torch.optim.Adam(weights()[:2]), r"groups of \[2\]"),
        (lambda: torch.optim.Adam(weights()[::-1]), r"parameter 0 .* in the target \(3,\)"),
    ],
)
def test_a_target_that_does_not_fit_is_left_alone(make, phrase):
    ours, target = train(optim.Adam(weights(), weight_decay=0.1), 1), make()
    with refused(target, ValueError, phrase):
        ours.export_to(target)


@pytest.mark.parametrize(
    ("source", "decay", "name"),
    [("Adam", 0.1, "CPUAdam"), ("Adam", 0, "AdamW"), ("AdamW", 0.1, "Adam")],
)
def test_the_kind_of_decay_comes_along(source, decay, name):
    theirs = train(getattr(torch.optim, source)(weights(), lr=0.01, weight_decay=decay), 3)
    ours = getattr(optim, name)(twins(parameters_of(theirs)))
    ours.load_state_dict(theirs.state_dict())
    assert_continue_alike(ours, theirs)


def test_the_state_of_torch_is_quantized_on_loading():
    theirs = train(torch.optim.AdamW(weights([(4100,)])), 3)
    ours = optim.AdamW8bit(twins(parameters_of(theirs)))
    ours.load_state_dict(theirs.state_dict())
    [got], [state] = states(ours), states(theirs)
    assert set(formats_of(got).values()) == {"dynamic8"}
    for name, want in decode_state(state).items():
        assert_stores(decode_state(got)[name], want, "dynamic8", name, UPDATE_ERROR * want.norm())


@pytest.mark.parametrize(
    ("source", "name", "phrase"),
    [
        ("Adam", "AdamW8bit", "decoupled_weight_decay=False"),
        ("Adam", "SGD", "the state 'exp_avg', which the rule 'sgd' has not"),
        ("NAdam", "Adam", "the state 'mu_product'"),
    ],
)
def test_another_rule_of_torch_is_refused(source, name, phrase):
    theirs = train(getattr(torch.optim, source)(weights(), weight_decay=0.1), 1)
    ours = train(getattr(optim, name)(weights()), 1)
    with refused(ours, ValueError, phrase):
        ours.load_state_dict(theirs.state_dict())


@pytest.mark.parametrize("case", ["plain", "uncorrected"])
@pytest.mark.parametrize("cls", [optim.CPUAdam, optim.AdamW, optim.Adam])
def test_a_run_of_deepspeed_continues(cls, case):
    record = load_data("deepspeed_checkpoints")[case]
    params = list(map(parameter, record["params"]))
    ours = cls(params, **({"decoupled_weight_decay": True} if cls is optim.Adam else {}))
    if cls is optim.Adam and case == "uncorrected":
        with refused(ours, ValueError, "bias_correction=False"):
            ours.load_state_dict(record["checkpoint"])
        return
    ours.load_state_dict(record["checkpoint"])
    for param, grad in zip(params, record["grads"], strict=True):
        param.grad = grad.to(param.device)
    ours.step()
    for got, start, want in zip(params, record["params"], record["after"], strict=True):
        assert (exact(got) - want).norm() <= 1e-5 * (want - start).norm()


def test_amsgrad_that_deepspeed_ignored_starts_from_the_second_moment():
    record = load_data("deepspeed_checkpoints")["plain"]
    record["checkpoint"]["param_groups"][0]["amsgrad"] = True
    ours = optim.CPUAdam(list(map(parameter, record["params"])))
    ours.load_state_dict(record["checkpoint"])
    assert all(entry["max_exp_avg_sq"].equal(entry["exp_avg_sq"]) for entry in states(ours))


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda c: c.pop("state"), "expected the keys"),
        (lambda c: c.update(state=[]), "'state' is a list"),
        (lambda c: c.update(param_groups=None), "'param_groups' is missing"),
        (lambda c: c.update(param_groups=[3]), "group 0 is a int"),
        (lambda c: c["param_groups"][0].pop("params"), "'params' of group 0 is missing"),
        (lambda c: c["state"].update({1: torch.ones(2)}), "parameter 1 of group 0 is a Tensor"),
        (lambda c: c["param_groups"][0].update(fusestep_grad_norm="big"), "grad_norm"),
    ],
)
def test_a_damaged_outline_is_refused(damage, phrase):
    ours = train(optim.AdamW(weights()), 1)
    checkpoint = ours.state_dict()
    damage(checkpoint)
    with refused(ours, ValueError, phrase):
        ours.load_state_dict(checkpoint)


def test_the_norm_of_the_gradients_is_restored():
    ours = optim.AdamW(weights(), max_grad_norm=1.0)
    before, after = ours.state_dict(), copy.deepcopy(train(ours, 1).state_dict())
    norm = ours.grad_norm.cpu()
    assert_identical(repickle(ours).grad_norm.cpu(), norm)
    train(ours, 1, start=1).load_state_dict(after)
    assert_identical(ours.grad_norm, norm)
    ours.load_state_dict(before)
    assert ours.grad_norm is None


def test_options_that_the_saving_class_lacked_had_their_defaults():
    saved = train(optim.AdamW(weights(), weight_decay=1.0), 2)
    resumed = optim.CPUAdam(twins(parameters_of(saved)), adamw_mode=False, bias_correction=False)
    resumed.load_state_dict(saved.state_dict())
    assert_identical(*(states(train(each, 2, start=2)) for each in (resumed, saved)))
    assert_identical(parameters_of(resumed), parameters_of(saved))


@pytest.mark.parametrize("name", ["CPUAdam", "AdamW32bit", "PagedAdamW"])
def test_bf16_state_loads_into_a_class_that_keeps_f32(name):
    saved = train(optim.AdamW(weights(dtype=torch.bfloat16)), 2)
    resumed = getattr(optim, name)(twins(parameters_of(saved)))
    resumed.load_state_dict(saved.state_dict())
    for got, want in zip(states(resumed), states(saved), strict=True):
        assert_identical(got["exp_avg"], want["exp_avg"].float())


def test_timms_caution_is_not_dropped():
    theirs = train(pytest.importorskip("timm.optim").AdamWLegacy(weights(), caution=True), 1)
    ours = optim.AdamW(weights())
    with refused(ours, NotImplementedError, "caution=True"):
        ours.load_state_dict(theirs.state_dict())


def test_a_setting_that_the_spec_names_otherwise_is_not_dropped_on_export():
    target = pytest.importorskip("bitsandbytes.optim").Lion(weights())
    with pytest.raises(ValueError, match="corrected_weight_decay=True, which the target lacks"):
        optim.Lion(weights(), corrected_weight_decay=True).export_to(target)


def test_a_group_cannot_have_optim_bits():
    with pytest.raises(ValueError, match=r"optim_bits.*state_format"):
        optim.AdamW8bit([{"params": weights(), "optim_bits": 32}])
