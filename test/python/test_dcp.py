"""`torch.distributed.checkpoint` in one process."""

import copy
import gc
import weakref

import pytest
import torch
import torch.distributed.checkpoint as dcp

import fusestep.optim
from support.checkpointing import get, load, put, save
from support.checks import assert_identical, group_settings
from support.everything import FORMAT_NAMES, PAIRS, RULE_NAMES, build, contents, shapes_for, train
from support.tensors import parameters_of, twins, weights

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

SHAPES = [(9, 31), (70,)]
flat_or_not = pytest.mark.parametrize("flat", [False, True], ids=["nested", "flat"])


def pair(rule="adamw", steps=2, dtype=torch.float32, **keywords):
    """An optimizer that has stepped, and a new one on copies of its weights."""
    params = weights(shapes_for(rule, SHAPES), dtype)
    saved = train(build(rule, params, **keywords), steps)
    return saved, build(rule, twins(params), **keywords)


def assert_continue_alike(resumed, saved):
    assert_identical(contents(resumed), contents(saved))
    assert group_settings(resumed) == group_settings(saved)
    assert_identical(*(contents(train(each, 2, start=2)) for each in (resumed, saved)))


@pytest.mark.parametrize(("name", "fmt"), PAIRS)
def test_every_rule_and_format_resumes_bit_for_bit(name, fmt, tmp_path):
    saved, resumed = pair(name, state_format=fmt)
    # Files are slow, so the two forms take turns at them.
    on_disk = (RULE_NAMES.index(name) + FORMAT_NAMES.index(fmt)) % 2 == 0
    # This optimizer has never been asked for its state.
    put(resumed, get(saved, not on_disk), not on_disk)
    assert_identical(contents(resumed), contents(saved))

    resumed = build(name, twins(parameters_of(saved)), state_format=fmt)
    save(get(saved, on_disk), tmp_path)
    load(resumed, tmp_path, on_disk)
    assert_continue_alike(resumed, saved)


@pytest.mark.parametrize("name", RULE_NAMES)
def test_saving_before_the_first_step_changes_no_bit(name):
    saved, untouched = pair(name, steps=0)
    keys = get(saved, flat=True).keys()
    assert_continue_alike(saved, untouched)
    assert get(saved, flat=True).keys() == keys


@flat_or_not
@pytest.mark.parametrize(
    "keywords",
    [
        {"master_weights": "f32", "state_format": {"exp_avg": "dynamic8"}},
        {"master_weights": "split", "rounding": "stochastic", "seed": 5, "amsgrad": True},
        {"is_paged": True, "max_grad_norm": 0.5},
    ],
    ids=["master", "split", "clipped"],
)
def test_options_resume(keywords, flat, tmp_path):
    saved, resumed = pair(dtype=torch.bfloat16, **keywords)
    saved.param_groups[0].update(lr=0.125, seed=7)
    save(get(saved, flat), tmp_path)
    load(resumed, tmp_path, flat)
    assert resumed.grad_norm == saved.grad_norm
    assert_continue_alike(resumed, saved)


@flat_or_not
def test_frozen_and_unused_weights(flat, tmp_path):
    params, others = (weights([(5,), *SHAPES]) for _ in range(2))
    saved, resumed = build("adamw", params), build("adamw", others)
    frozen, unused, used = params
    frozen.requires_grad = others[0].requires_grad = unused.requires_grad = False
    train(saved, 2)
    unused.requires_grad = True
    others[2].data.copy_(used)
    save(get(saved, flat), tmp_path)
    load(resumed, tmp_path, flat)
    assert frozen not in saved.state
    assert_continue_alike(resumed, saved)
    assert [resumed.state[param]["step"] for param in others[1:]] == [2, 4]


def test_loading_copies_no_state(tmp_path):
    saved, resumed = pair()
    save(get(saved), tmp_path)
    template = get(resumed)["state"]["0"]["exp_avg"]
    load(resumed, tmp_path)
    assert resumed.state[parameters_of(resumed)[0]]["exp_avg"] is template


def test_an_optimizer_may_be_given_as_it_is(tmp_path):
    saved, resumed = pair(state_format="dynamic8")
    save({"optimizer": saved}, tmp_path)
    dcp.load({"optimizer": resumed}, checkpoint_id=tmp_path)
    assert_continue_alike(resumed, saved)


def test_a_template_that_is_withheld_is_not_passed_over(tmp_path):
    saved, resumed = pair(is_paged=True)
    save({"optimizer": saved}, tmp_path)
    with pytest.raises(dcp.CheckpointException, match="load through get_optimizer_state_dict"):
        dcp.load({"optimizer": resumed}, checkpoint_id=tmp_path)


def test_reloading_a_new_optimizer_leaves_no_state():
    # Accelerate does this, and then shards the weights.
    optimizer = build("adamw", weights())
    checkpoint = optimizer.state_dict()
    assert {"step", "exp_avg", "exp_avg_sq"} < checkpoint["state"][0].keys()
    optimizer.load_state_dict(checkpoint)
    assert len(optimizer.state) == 0


def test_a_copy_takes_no_step_either_and_state_keeps_no_optimizer_alive():
    saved, untouched = pair(steps=0)
    saved = copy.deepcopy(saved)
    get(saved)
    assert_continue_alike(saved, untouched)
    state, watched = saved.state, weakref.ref(saved)
    del saved
    gc.collect()
    assert watched() is None
    assert state


@flat_or_not
@pytest.mark.parametrize(
    ("first", "second", "phrase"),
    [
        ({}, {"state_format": "dynamic8"}, "exp_avg"),
        ({"state_format": "dynamic8"}, {}, "exp_avg=bf16"),
        ({"state_format": "f32"}, {}, "exp_avg=bf16"),
        ({"master_weights": "f32"}, {"state_format": "f32"}, "exp_avg=f32"),
    ],
)
def test_another_format_is_refused_before_anything_is_written(
    first, second, phrase, flat, tmp_path
):
    saved, _ = pair(dtype=torch.bfloat16, **first)
    other, _ = pair(steps=1, dtype=torch.bfloat16, **second)
    save(get(saved, flat), tmp_path)
    before = contents(other)
    with pytest.raises(dcp.CheckpointException, match=f"Missing key.*{phrase}"):
        load(other, tmp_path, flat)
    assert_identical(contents(other), before)


@flat_or_not
@pytest.mark.parametrize(
    ("first", "second"),
    [(None, "dynamic8"), ("dynamic8", "f32"), ("dynamic8", "fp8"), ("f32", None)],
)
def test_what_a_partial_load_has_cast_is_refused(first, second, flat, tmp_path):
    saved, _ = pair(dtype=torch.bfloat16, state_format=first)
    other = build("adamw", twins(parameters_of(saved)), state_format=second)
    save(get(saved, flat), tmp_path)
    with pytest.raises(ValueError, match=f"'exp_avg' was saved with state_format={first!r}"):
        load(other, tmp_path, flat, allow_partial_load=True)


@pytest.mark.parametrize(
    ("keywords", "name"),
    [({"state_format": "dynamic8"}, "exp_avg_absmax"), ({"master_weights": "f32"}, "master")],
)
def test_what_unflattening_drops_is_missed(keywords, name):
    saved, _ = pair(dtype=torch.bfloat16, **keywords)
    other = build("adamw", twins(parameters_of(saved)))
    with pytest.raises(ValueError, match=f"'{name}.*' is missing"):
        put(other, get(saved, flat=True), flat=True)


def test_a_checkpoint_of_torch_loads_in_part(tmp_path):
    theirs = train(torch.optim.AdamW(weights(SHAPES), lr=0.125), 2)
    ours = build("adamw", twins(parameters_of(theirs)))
    save(get(theirs), tmp_path)
    load(ours, tmp_path, allow_partial_load=True)
    assert ours.param_groups[0]["lr"] == 0.125
    want = [entry | {"step": entry["step"].long()} for entry in contents(theirs)]
    assert_identical(contents(ours), want)

    narrow = build("adamw", twins(parameters_of(theirs)), state_format="dynamic8")
    with pytest.raises(ValueError, match="'exp_avg' comes from another library"):
        load(narrow, tmp_path, allow_partial_load=True)


def test_momentum_that_came_without_a_count_goes_on(tmp_path):
    theirs = train(torch.optim.SGD(weights(SHAPES), lr=0.125, momentum=0.5), 2)
    ours = fusestep.optim.SGD(twins(parameters_of(theirs)), momentum=0.25)
    save(get(theirs), tmp_path)
    load(ours, tmp_path, allow_partial_load=True)
    torch.testing.assert_close(*(parameters_of(train(each, 2, start=2)) for each in (ours, theirs)))


def test_a_count_that_a_partial_load_cannot_find_is_missed(tmp_path):
    theirs = train(pytest.importorskip("timm.optim").Lamb(weights(SHAPES)), 2)
    save(get(theirs), tmp_path)
    with pytest.raises(ValueError, match="'step' is missing"):
        load(fusestep.optim.Lamb(twins(parameters_of(theirs))), tmp_path, allow_partial_load=True)


@pytest.mark.parametrize("name", ["adamw", "adan"])
def test_state_that_was_set_before_the_first_step_loads(name):
    saved, resumed = pair(name, steps=0)
    assert saved.state
    saved.state[parameters_of(saved)[0]]["exp_avg"].fill_(0.5)
    resumed.load_state_dict(saved.state_dict())
    assert_identical(contents(resumed)[0], contents(saved)[0])


def test_a_template_may_be_filled_by_hand():
    optimizer = build("adamw", weights(SHAPES))
    checkpoint = optimizer.state_dict()
    checkpoint["state"][0]["exp_avg_sq"].fill_(0.5)
    optimizer.load_state_dict(checkpoint)
    assert optimizer.state[parameters_of(optimizer)[0]]["exp_avg_sq"].unique().tolist() == [0.5]
