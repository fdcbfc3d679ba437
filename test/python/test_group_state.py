"""State that belongs to a group lives in its dict, and goes wherever that does."""

import pytest
import torch
from torch.distributed.checkpoint import state_dict as distributed

import fusestep
from support.checks import assert_identical, refused, snapshot
from support.devices import gpu_of, placed
from support.table import AUTOMAGIC4
from support.tensors import (
    DUPLICATORS,
    parameter,
    parameters_of,
    set_gradients,
    through_a_file,
    train,
    twins,
    weights,
)

NAMES = ("rate", "reference")

TOTAL = """
optim.rule @total(%p: param, %g: grad) {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %total = optim.state "NAME" : group
  optim.update %total = %total + sum(sum(%g over tensor) over group), %p = %p - %lr * %total
}
"""


def in_two_groups(params):
    return [{"params": params[:2]}, {"params": params[2:], "lr": 0.03}]


def trained(steps=4, dtype=torch.float32):
    return train(AUTOMAGIC4.build(in_two_groups(weights(dtype=dtype))), steps)


def fresh_like(optimizer):
    return AUTOMAGIC4.build(in_two_groups(twins(parameters_of(optimizer))))


def pooled(optimizer):
    return [[float(group[name]) for name in NAMES] for group in optimizer.param_groups]


def assert_continue_alike(optimizer, other):
    assert pooled(optimizer) == pooled(other)
    assert_identical(*(snapshot(train(each, 2, start=4)) for each in (optimizer, other)))
    assert pooled(optimizer) == pooled(other)


def test_each_group_has_its_own_from_the_start():
    optimizer = trained(0)
    optimizer.add_param_group(optimizer.param_groups[0] | {"params": weights([(5,)])})
    tensors = [group[name] for group in optimizer.param_groups for name in NAMES]
    assert {(tensor.dtype, tensor.shape, tensor.item()) for tensor in tensors} == {
        (torch.float64, (), 0)
    }
    assert len({tensor.data_ptr() for tensor in tensors}) == 6


@pytest.mark.standin
@pytest.mark.parametrize("steps", [0, 4])
def test_resumes_uncast_from_a_file(steps):
    saved = trained(steps, torch.bfloat16)
    resumed = fresh_like(saved)
    resumed.load_state_dict(through_a_file(saved.state_dict()))
    assert_continue_alike(resumed, saved)


@pytest.mark.parametrize("duplicate", DUPLICATORS)
def test_a_copy_has_its_own(duplicate):
    original = trained()
    assert_continue_alike(duplicate(original), original)


def test_loading_shares_nothing():
    saved = trained()
    before, resumed = pooled(saved), fresh_like(saved)
    resumed.load_state_dict(saved.state_dict())
    train(resumed, 1)
    assert pooled(saved) == before != pooled(resumed)


@pytest.mark.parametrize("flat", [False, True])
def test_survives_distributed_checkpointing(flat):
    saved = trained()
    resumed = fresh_like(saved)
    source, target = (torch.nn.ParameterList(parameters_of(each)) for each in (saved, resumed))
    options = distributed.StateDictOptions(flatten_optimizer_state_dict=flat)
    checkpoint = distributed.get_optimizer_state_dict(source, saved, options=options)
    distributed.set_optimizer_state_dict(target, resumed, checkpoint, options=options)
    target.load_state_dict(source.state_dict())
    assert_continue_alike(resumed, saved)


@pytest.mark.parametrize("value", [None, torch.ones(2), "fast"], ids=["missing", "shape", "type"])
def test_damaged_state_is_refused(value):
    optimizer = trained()
    checkpoint = optimizer.state_dict()
    checkpoint["param_groups"][1]["rate"] = value
    with refused(optimizer, ValueError, "group 1: the state 'rate'"):
        optimizer.load_state_dict(checkpoint)


@pytest.mark.parametrize("value", [0.25, torch.tensor(0.25)], ids=["float", "f32 tensor"])
def test_a_replaced_value_is_used(value):
    replaced, filled = trained(), trained()
    old = replaced.param_groups[0]["rate"]
    want = old.clone()
    replaced.param_groups[0]["rate"] = value
    filled.param_groups[0]["rate"].fill_(0.25)
    assert_continue_alike(replaced, filled)
    assert_identical(old, want)


def test_a_group_without_gradients_keeps_its_own():
    optimizer = trained()
    before = pooled(optimizer)
    set_gradients(optimizer.param_groups[0]["params"], 4)
    optimizer.step()
    assert pooled(optimizer)[0] != before[0]
    assert pooled(optimizer)[1] == before[1]


@pytest.mark.gpu
@pytest.mark.standin
def test_follows_the_weights_to_another_device():
    moved = trained()
    resumed = AUTOMAGIC4.build(in_two_groups(twins(parameters_of(moved), None)))
    resumed.load_state_dict(moved.state_dict())
    assert gpu_of(moved.param_groups[0]["rate"]) == 0
    for param in parameters_of(moved):
        param.data = placed(param, None)
    assert_continue_alike(moved, resumed)
    assert gpu_of(moved.param_groups[0]["rate"]) is None


def load_total(folder, name):
    path = folder / "total.mlir"
    path.write_text(TOTAL.replace("NAME", name))
    return fusestep.load(path)


def test_in_a_rule_of_ones_own(tmp_path):
    params = [parameter([0.0, 0.0]), parameter([0.0])]
    optimizer = load_total(tmp_path, "total")(params)
    for _ in range(3):
        for param in params:
            param.grad = torch.ones_like(param)
        optimizer.step()
    assert optimizer.param_groups[0]["total"] == 9
    assert params[1].item() == -(0 + 3 + 6)


def test_it_may_not_take_a_settings_name(tmp_path):
    with pytest.raises(fusestep.SpecError, match="rounding"):
        load_total(tmp_path, "rounding")
