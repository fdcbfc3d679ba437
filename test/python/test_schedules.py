"""Hyperparameters that differ between groups or change between steps."""

import pytest
import torch
from torch.optim import lr_scheduler

from support.checks import arithmetic_error, checked_training
from support.table import ADAM, ADAMW, GROUPWISE, LIKE_TORCH, PLAIN_SGD
from support.tensors import DEVICE, exact, train, weights

SCHEDULERS = {
    "StepLR": lambda optimizer: lr_scheduler.StepLR(optimizer, 2, 0.5),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 4),
    "warm-up from zero": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 5),
    "OneCycleLR": lambda optimizer: lr_scheduler.OneCycleLR(
        optimizer,
        0.05,
        total_steps=10,
        cycle_momentum=bool({"betas", "momentum"} & {*optimizer.defaults}),
    ),
}


def scaled_settings(row, factor):
    """Every real-valued hyperparameter of `row`, times a factor below one."""
    return {
        name: tuple(factor * part for part in value) if isinstance(value, tuple) else factor * value
        for name, value in row.settings.items()
        if isinstance(value, float | tuple)
    }


@pytest.mark.rules(GROUPWISE)
def test_each_group_has_its_own_hyperparameters(stored_rule):
    first, *rest = weights()
    own = scaled_settings(stored_rule, 0.5)
    optimizer = stored_rule.build([{"params": [first], **own}, {"params": rest}])
    checked_training(optimizer, stored_rule.setting(**own), stored_rule)


@pytest.mark.parametrize("option", ["amsgrad", "maximize", "decoupled_weight_decay"])
def test_each_group_has_its_own_options(option):
    first, *rest = weights()
    optimizer = ADAM.build([{"params": [first]}, {"params": rest, option: True}])
    checked_training(optimizer, ADAM, ADAM.setting(**{option: True}))


def test_a_group_may_carry_keys_of_its_own(rule):
    optimizer = rule.build([{"params": weights(), "name": "body", "lr_scale": 3}])
    checked_training(optimizer, rule)
    assert optimizer.state_dict()["param_groups"][0]["name"] == "body"


def test_each_new_value_takes_effect_at_once(stored_rule):
    optimizer = train(stored_rule.build(weights()), 1)
    row = stored_rule
    for step, (name, value) in enumerate(scaled_settings(row, 0.95).items(), start=1):
        optimizer.param_groups[0][name] = value
        row = row.setting(**{name: value})
        checked_training(optimizer, row, steps=1, start=step)


def test_momentum_may_start_between_steps():
    optimizer = train(PLAIN_SGD.build(weights()), 2)
    optimizer.param_groups[0]["momentum"] = 0.8
    checked_training(optimizer, PLAIN_SGD.setting(momentum=0.8))


def test_a_tensor_learning_rate_may_change_in_place(rule):
    lr = torch.tensor(0.01, device=DEVICE)
    optimizer = rule.build(weights(), lr=lr)
    for step in range(3):
        checked_training(optimizer, rule.setting(lr=lr.item()), steps=1, start=step)
        lr.mul_(0.5)


def test_betas_may_be_tensors():
    betas = (torch.tensor(0.75), torch.tensor(0.875))
    checked_training(ADAM.build(weights(), betas=betas), ADAM.setting(betas=(0.75, 0.875)))


# torch warns if a scheduler cannot tell that the optimizer has stepped.
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("make_scheduler", SCHEDULERS.values(), ids=SCHEDULERS)
@pytest.mark.rules(LIKE_TORCH)
def test_schedulers_drive_the_step(rule, make_scheduler):
    optimizer = rule.build(weights())
    scheduler = make_scheduler(optimizer)
    rates = set()
    for step in range(6):
        # OneCycleLR rewrites the momentum or the first beta as well as the rate.
        [group] = optimizer.param_groups
        current = {name: group[name] for name in (*rule.settings, "momentum") if name in group}
        checked_training(optimizer, rule.setting(**current), steps=1, start=step)
        rates.add(current["lr"])
        scheduler.step()
    assert len(rates) >= 3


@pytest.mark.parametrize("row", [ADAMW, PLAIN_SGD], ids=str)
def test_one_cycle_ends_where_it_does_with_torch(row):
    steps, ends = 10, []
    for build in (row.build, lambda params: row.torch_class(params, **row.settings)):
        [param] = weights([(301,)])
        start = exact(param)
        optimizer = build([param])
        scheduler = SCHEDULERS["OneCycleLR"](optimizer)
        for step in range(steps):
            train(optimizer, 1, start=step)
            scheduler.step()
        ends.append(exact(param))
    got, want = ends
    assert (got - want).norm() <= steps * arithmetic_error(start, want)


def test_hyperparameters_and_shapes_compile_nothing(stored_rule, tmp_path, monkeypatch):
    # A factored rule may have a kernel for each number of axes.
    ranks = range(5) if stored_rule.is_factored else [1]
    kinds = [(2,) * rank for rank in ranks]
    if stored_rule.is_matrix_rule:
        # And this for each aspect, on either side of the rank.
        kinds = [(), (2,), (1, 3), (3, 4), (2, 3, 4), (3, 2, 3, 4)]
    optimizer = train(stored_rule.build(weights(kinds)), 1)
    monkeypatch.setenv("FUSESTEP_CACHE_DIR", str(tmp_path))
    shapes = [(), (13,), (16,), (259,), (5, 11), (1, 1023), (2, 3, 5), (3, 2, 5, 7), (70001,)]
    for step, shape in enumerate(shapes, start=1):
        settings = scaled_settings(stored_rule, 1 - step / 97)
        optimizer.param_groups[0].update(settings)
        if step % 2:
            settings["lr"] = torch.tensor(settings["lr"], device=DEVICE)
        train(optimizer, 1, start=step)
        train(stored_rule.build(weights([shape]), **settings), 1)
    assert list(tmp_path.iterdir()) == []
