"""Whatever is replaced between steps, the next step uses the new buffers and only those."""

import copy
from collections import defaultdict

import pytest
import torch

from support.checks import (
    assert_identical,
    checked_step,
    checked_training,
    refused,
    snapshot,
    states,
)
from support.table import GROUPWISE, LOMO, all_but
from support.tensors import gradient, parameters_of, set_gradients, train, weights


@pytest.fixture
def optimizer(stored_rule):
    """Has stepped often enough to have cached anything it is going to."""
    optimizer = train(stored_rule.build(weights()), 2)
    if stored_rule.is_automagic:
        set_gradients(parameters_of(optimizer), 2)
    return optimizer


def test_new_weight_data(stored_rule, optimizer):
    param = parameters_of(optimizer)[1]
    old, want = param.data, param.data.clone()
    param.data = 2 * old
    checked_step(optimizer, stored_rule)
    assert_identical(old, want)


def test_new_strides_over_the_same_memory(stored_rule, optimizer):
    param = parameters_of(optimizer)[0]
    param.data = param.data.view(param.shape[::-1]).T
    checked_step(optimizer, stored_rule)


def test_weights_overwritten_in_place(stored_rule, optimizer):
    parameters_of(optimizer)[1].data.fill_(0.5)
    checked_step(optimizer, stored_rule)


@pytest.mark.parametrize("explicit", [False, True], ids=["default format", "explicit format"])
def test_model_cast_to_another_type(rule, explicit):
    model = torch.nn.ParameterList(weights())
    row = rule.using(state_format="f32") if explicit else rule
    optimizer = train(row.build(model.parameters()), 2)
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        set_gradients(model, 2)
        model.to(dtype)
        if explicit or dtype != torch.bfloat16:
            checked_step(optimizer, row)
            continue
        # The default format may follow bf16 weights, and state is then rounded before it is used.
        # A resumed twin has been through that already, so the reference applies to it.
        twin = row.build([torch.nn.Parameter(p.detach().clone()) for p in model])
        twin.load_state_dict(optimizer.state_dict())
        for param, other in zip(model, parameters_of(twin), strict=True):
            other.grad = param.grad.clone()
        checked_step(twin, row)
        optimizer.step()
        assert_identical(snapshot(optimizer), snapshot(twin))


def test_new_gradient(stored_rule, optimizer):
    param = parameters_of(optimizer)[1]
    old = param.grad
    param.grad = gradient(param.shape, 8)
    old.fill_(torch.nan)
    checked_step(optimizer, stored_rule)


def test_new_gradient_data(stored_rule, optimizer):
    param = parameters_of(optimizer)[1]
    old = param.grad.data
    param.grad.data = gradient(param.shape, 8)
    old.fill_(torch.nan)
    checked_step(optimizer, stored_rule)


def test_each_state_tensor_replaced(stored_rule, optimizer):
    state = optimizer.state[parameters_of(optimizer)[1]]
    for name in list(state):
        old, want = state[name], state[name].clone()
        state[name] = old + 5 if name == "step" else old.flip(0)
        checked_step(optimizer, stored_rule)
        assert_identical(old, want)


def test_one_parameters_state_replaced(stored_rule, optimizer):
    param = parameters_of(optimizer)[1]
    old, want = optimizer.state[param], states(optimizer)[1]
    optimizer.state[param] = copy.deepcopy(old)
    checked_step(optimizer, stored_rule)
    assert_identical(dict(old), want)


@pytest.mark.parametrize(
    "reset",
    [
        lambda optimizer: optimizer.state.clear(),
        lambda optimizer: setattr(optimizer, "state", defaultdict(dict)),
        lambda optimizer: [state.clear() for state in optimizer.state.values()],
    ],
    ids=["cleared", "replaced", "each entry cleared"],
)
def test_state_reset(stored_rule, optimizer, reset):
    reset(optimizer)
    checked_step(optimizer, stored_rule)
    assert [state["step"] for state in states(optimizer)] == [1, 1, 1]


def test_param_groups_swapped_round_each_step(stored_rule, optimizer):
    # DeepSpeed's ZeRO steps one group at a time in this way.
    [group] = optimizer.param_groups
    params = group["params"]
    for param in params:
        optimizer.param_groups = [group | {"params": [param], "lr": 0.03}]
        checked_step(optimizer, stored_rule.setting(lr=0.03))
    optimizer.param_groups = [group]
    assert [state["step"] for state in states(optimizer)] == [3, 3, 3]


def test_parameter_replaced_in_its_group(stored_rule, optimizer):
    params = optimizer.param_groups[0]["params"]
    old, want = params[1], params[1].detach().clone()
    [params[1]] = weights([old.shape])
    checked_training(optimizer, stored_rule)
    assert_identical(old.detach(), want)


@pytest.mark.rules(GROUPWISE)
def test_add_param_group(stored_rule, optimizer):
    optimizer.add_param_group({"params": weights([(300,)], torch.bfloat16), "lr": 0.03})
    checked_training(optimizer, stored_rule, stored_rule.setting(lr=0.03))
    assert [state["step"] for state in states(optimizer)] == [4, 4, 4, 2]


@pytest.mark.rules(all_but(LOMO))
def test_a_weight_that_outgrew_its_state_is_refused(optimizer):
    param = parameters_of(optimizer)[2]
    param.data = param.new_ones(1000)
    param.grad = torch.ones_like(param)
    with refused(optimizer, ValueError, "parameter 2 of group 0"):
        optimizer.step()


def test_a_gradient_of_another_size_is_refused(optimizer):
    param = parameters_of(optimizer)[2]
    param.grad.data = param.grad.data[:-1]
    with refused(optimizer, ValueError, "parameter 2 of group 0", "grad"):
        optimizer.step()


@pytest.mark.rules(all_but(LOMO))
def test_state_of_another_size_is_refused(optimizer):
    state = optimizer.state[parameters_of(optimizer)[2]]
    for name in [name for name, tensor in state.items() if tensor.dim()]:
        whole, state[name] = state[name], state[name][:-1]
        with refused(optimizer, ValueError, "parameter 2 of group 0", name):
            optimizer.step()
        state[name] = whole
