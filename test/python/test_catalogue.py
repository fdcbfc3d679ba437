"""The catalogue's rules beside their originals, over whole runs and across checkpoints."""

import inspect
from functools import partial

import pytest
import torch

import fusestep.optim
from support import table
from support.checks import (
    assert_continue_alike,
    assert_identical,
    assert_trains_like,
    checked_training,
    snapshot,
)
from support.originals import DEPRECATED, in_f64
from support.table import CATALOGUE, CATALOGUE_OPTIONS
from support.tensors import (
    exact,
    falling,
    gradient,
    parameter,
    parameters_of,
    train,
    twins,
    weights,
)

pytestmark = [pytest.mark.each_rule, pytest.mark.filterwarnings(f"ignore:{DEPRECATED}")]

every_class = pytest.mark.parametrize("row", CATALOGUE, ids=str)
every_option = pytest.mark.parametrize("row", [*CATALOGUE, *CATALOGUE_OPTIONS], ids=str)


def original(row):
    return lambda params: row.reference.build(params, **row.settings)


@every_option
def test_a_run_follows_the_original(row):
    optimizer = falling(row.build, weights())
    with in_f64():
        assert_trains_like(optimizer, lambda copies: falling(original(row), copies), 9)


@every_class
def test_the_signature_is_the_originals(row):
    got, want = (
        {p.name: (p.kind, p.default) for p in inspect.signature(cls).parameters.values()}
        for cls in (getattr(fusestep.optim, row.class_name), row.reference.cls)
    )
    if row == table.CAUTIOUS:
        want = {name: (want["params"][0], default) for name, (_, default) in want.items()}
    if row == table.ADOPT:
        kind, clip = want["clip_lambda"]
        want["clip_lambda"] = kind, 0.25
        assert [clip(1), clip(16), clip(10_000)] == [1, 2, 10]
    assert list(got.items())[:-1] == list(want.items())


@every_class
def test_the_defaults_are_the_originals(row):
    settings = {"lr": 2e-4} if row == table.CAME else {}
    bare = table.Row(row.class_name, row.reference, settings)
    checked_training(bare.build(weights()), bare, steps=3)


def assert_continues(build, name, **keywords):
    params = [*weights([(9, 31), (70,)]), parameter(torch.zeros(3))]
    theirs = train(build(params), 3)
    ours = getattr(fusestep.optim, name)(twins(params), lr=0.5, **keywords)
    ours.load_state_dict(theirs.state_dict())
    assert_continue_alike(ours, theirs)


@every_option
def test_a_run_begun_with_the_original_continues(row):
    # ADOPT's original does not save its function.
    unsaved = {name: value for name, value in row.settings.items() if name == "clip_lambda"}
    assert_continues(original(row), row.class_name, **unsaved)


def test_so_does_one_begun_with_timms_adopt():
    build = partial(pytest.importorskip("timm.optim").Adopt, **table.ADOPT.settings, decoupled=True)
    assert_continues(build, "ADOPT")
    with pytest.raises(NotImplementedError, match="caution"):
        assert_continues(partial(build, caution=True), "ADOPT")


@pytest.mark.parametrize("row", [row for row in CATALOGUE_OPTIONS if row.torch_class], ids=str)
def test_a_run_goes_back_to_torch_with_its_options(row):
    ours = train(row.build(weights()), 3)
    theirs = row.torch_class(twins(parameters_of(ours)))
    ours.export_to(theirs)
    assert_continue_alike(ours, theirs)


def test_torchs_adagrad_loads_from_before_its_first_step():
    theirs = original(table.ADAGRAD)(weights())
    ours = table.ADAGRAD.build(weights())
    ours.load_state_dict(theirs.state_dict())
    assert_identical(snapshot(train(ours, 2)), snapshot(train(table.ADAGRAD.build(weights()), 2)))


# Steps of 2e-5, beside which the spacing of any narrow format is huge.
SMALL_STEPS = {
    "ASGD": ({"lr": 2e-5, "t0": 0}, "ax"),
    "AdamWScheduleFree": ({"lr": 2e-5}, "z"),
    "Prodigy": ({"d0": 2e-5, "growth_rate": 1}, "p0"),
    "Rprop": ({"lr": 2e-5, "etas": (0.999, 1.001)}, "step_size"),
}


@pytest.mark.parametrize("name", SMALL_STEPS)
def test_small_steps_train_with_8_bit_state_as_with_f32(name):
    settings, precise = SMALL_STEPS[name]
    results = []
    for fmt in ("dynamic8", "f32"):
        [param] = weights([(4100,)])
        start = exact(param)
        optimizer = table.Row(name, None, settings).build([param], state_format=fmt)
        for step in range(100):
            param.grad = gradient(param.shape, 0) + gradient(param.shape, 5 * step + 5)
            optimizer.step()
        kept = optimizer.state[param][precise]
        assert kept.dtype == torch.float32
        origin = {"step_size": settings.get("lr"), "p0": exact(param)}.get(precise, start)
        results.append((exact(param) - start, exact(kept) - origin))
    for got, want in zip(*results, strict=True):
        assert (got - want).norm() <= 0.05 * want.norm()


def test_centered_rmsprop_survives_a_steady_gradient_with_narrow_state():
    # The variance is a few millionths of the mean square.
    results = []
    for fmt in ("bf16", "f32"):
        [param] = weights([(300,)])
        optimizer = fusestep.optim.RMSprop([param], alpha=0.9, centered=True, state_format=fmt)
        for step in range(150):
            param.grad = 1 + 3e-3 * gradient(param.shape, 5 * step)
            optimizer.step()
        assert param.isfinite().all()
        results.append(snapshot(optimizer))
    assert_identical(*results)


def test_adan_restarts_and_keeps_its_master():
    [param] = weights([(70,)], torch.bfloat16)
    optimizer = train(table.ADAN.build([param], master_weights="f32"), 3)
    fresh = table.ADAN.build([parameter(optimizer.state[param]["master_weight"])])
    optimizer.restart_opt()
    for step in range(2):
        param.grad = gradient(param.shape, step).bfloat16()
        parameters_of(fresh)[0].grad = param.grad.float()
        optimizer.step()
        fresh.step()
    assert_identical(optimizer.state[param]["master_weight"], parameters_of(fresh)[0].detach())


@pytest.mark.host_only
def test_adagrad_shares_its_sums():
    optimizer = table.ADAGRAD.build(weights())
    optimizer.share_memory()
    want = train(table.ADAGRAD.build(weights()), 2)
    assert_identical(snapshot(train(optimizer, 2)), snapshot(want))
    assert [state["sum"].is_shared() for state in optimizer.state.values()] == [True] * 3


def test_lars_has_both_spellings():
    assert fusestep.optim.LARS is fusestep.optim.Lars


@pytest.mark.parametrize(
    ("name", "keywords", "error", "phrase"),
    [
        ("ADOPT", {"clip_lambda": lambda step: 1}, NotImplementedError, "clip_lambda.*number"),
        ("AdamWScheduleFree", {"betas": (0, 0.9)}, ValueError, "betas"),
        ("Adagrad", {"differentiable": True}, NotImplementedError, "differentiable"),
        ("ASGD", {"state_format": {"ax": "bf16"}}, ValueError, "'ax' is precise"),
        ("CAME", {}, ValueError, "lr"),
        ("CautiousAdamW", {"clipping_threshold": 0}, ValueError, "clipping_threshold"),
        ("Lars", {"nesterov": True}, ValueError, "nesterov"),
        ("Prodigy", {"slice_p": 11}, NotImplementedError, "slice_p"),
        ("Prodigy", {"fsdp_in_use": True}, NotImplementedError, "fsdp_in_use"),
        ("Prodigy", {"in_backward": True}, NotImplementedError, "in_backward"),
        ("Prodigy", {"betas": 0.9}, ValueError, "betas"),
        ("Prodigy", {"d0": 0.0}, ValueError, "d0"),
        ("Rprop", {"etas": (1.2, 0.5)}, ValueError, "etas"),
        ("Rprop", {"step_sizes": (1, 0.1)}, ValueError, "step_sizes"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, keywords, error, phrase):
    with pytest.raises(error, match=phrase):
        getattr(fusestep.optim, name)(weights(), **keywords)
