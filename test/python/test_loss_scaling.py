"""The protocol of torch's `GradScaler`."""

import math

import pytest
import torch

from support.checks import assert_identical, refused, snapshot
from support.table import ADAMW, AUTOMAGIC4, GROUPWISE
from support.tensors import DEVICE, backward, gradient, parameters_of, train, weights

# A power of two, so that scaling and unscaling are exact.
SCALE = 1024.0


@pytest.fixture
def scaler():
    return torch.amp.GradScaler(DEVICE.type, init_scale=SCALE)


def scaled_step(scaler, optimizer, step, *, unscales=False, spoilt=None):
    optimizer.zero_grad()
    backward(parameters_of(optimizer), step, scaler.scale)
    if spoilt is not None:
        parameters_of(optimizer)[1].grad[5] = spoilt
    if unscales:
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()


@pytest.mark.parametrize("unscales", [False, True])
def test_gradients_are_unscaled_once_and_an_overflow_changes_nothing(rule, scaler, unscales):
    optimizer, control = rule.build(weights()), rule.build(weights())
    # The same kernel: one that does not unscale may fuse other products with their sums.
    identity = torch.amp.GradScaler(DEVICE.type, init_scale=1.0)
    for step, spoilt in enumerate([None, None, math.inf, math.nan, None]):
        if spoilt is not None:
            before = snapshot(optimizer)
            scaled_step(scaler, optimizer, step, unscales=unscales, spoilt=spoilt)
            assert optimizer.step_skipped is True
            assert_identical(snapshot(optimizer), before)
        scaled_step(scaler, optimizer, step, unscales=unscales)
        assert optimizer.step_skipped is False
        scaled_step(identity, control, step, unscales=unscales)
    assert scaler.get_scale() == SCALE / 4
    assert_identical(snapshot(optimizer), snapshot(control))


@pytest.mark.standin
@pytest.mark.parametrize("row", [ADAMW, AUTOMAGIC4], ids=str)
def test_an_overflow_at_the_first_step_leaves_no_trace(row, scaler):
    optimizer = row.build(weights())
    scaled_step(scaler, optimizer, 0, spoilt=math.inf)
    assert_identical(parameters_of(optimizer), weights())
    for step in range(3):
        scaled_step(scaler, optimizer, step)
    assert_identical(snapshot(optimizer), snapshot(train(row.build(weights()), 3)))


def test_the_scaled_gradient_is_left_as_it_was(scaler):
    optimizer = ADAMW.build(weights())
    scaled_step(scaler, optimizer, 0)
    param = parameters_of(optimizer)[0]
    assert_identical(param.grad, SCALE * gradient(param.shape, 0))


def test_the_norm_is_that_of_the_unscaled_gradients(scaler):
    scaled, plain = (ADAMW.build(weights(), max_grad_norm=1.0) for _ in range(2))
    scaled_step(scaler, scaled, 0)
    train(plain, 1)
    assert_identical(scaled.grad_norm, plain.grad_norm)
    scaled_step(scaler, scaled, 1, spoilt=math.inf)
    assert scaled.grad_norm.isnan()
    assert_identical(snapshot(scaled), snapshot(plain))


def test_f16_gradients_need_no_unscale(scaler):
    scaled, plain = (
        ADAMW.build(weights(dtype=torch.float16), master_weights="f32") for _ in range(2)
    )
    scaled_step(scaler, scaled, 0)
    assert_identical(snapshot(scaled), snapshot(train(plain, 1)))


def test_a_plain_step_forgets_the_scaler(scaler):
    optimizer = ADAMW.build(weights())
    scaled_step(scaler, optimizer, 0, spoilt=math.inf)
    train(optimizer, 1)
    assert not optimizer.step_skipped
    assert_identical(snapshot(optimizer), snapshot(train(ADAMW.build(weights()), 1)))


def test_a_step_without_gradients(scaler):
    optimizer = ADAMW.build(weights())
    scaler.scale(torch.ones((), device=DEVICE))
    scaler.step(optimizer)
    assert len(optimizer.state) == 0
    assert not optimizer.step_skipped


def test_a_refused_step_does_not_square_the_scale(scaler):
    optimizer = ADAMW.build(weights())
    backward(parameters_of(optimizer), 0, scaler.scale)
    optimizer.param_groups[0]["lr"] *= -1
    with refused(optimizer, ValueError, "lr"):
        scaler.step(optimizer)
    optimizer.param_groups[0]["lr"] *= -1
    scaler.step(optimizer)
    assert_identical(snapshot(optimizer), snapshot(train(ADAMW.build(weights()), 1)))


@pytest.mark.rules(GROUPWISE)
def test_stepping_in_backward_is_refused(rule, scaler):
    optimizer = rule.build(weights(), in_backward=True, max_grad_norm=None)
    backward(parameters_of(optimizer), 0, scaler.scale)
    with pytest.raises(RuntimeError, match=r"GradScaler.*in_backward=False.*scaled gradients"):
        scaler.step(optimizer)
    optimizer.param_groups[0]["in_backward"] = False
    scaled_step(scaler, optimizer, 1)
    assert optimizer.state[parameters_of(optimizer)[0]]["step"] == 2


def test_once_a_scaler_is_known_backward_is_refused_before_any_update(scaler):
    optimizer = ADAMW.build(weights(), in_backward=True)
    with optimizer.hold_updates():
        scaled_step(scaler, optimizer, 0)
    assert_identical(snapshot(optimizer), snapshot(train(ADAMW.build(weights()), 1)))
    with refused(optimizer, RuntimeError, "GradScaler"):
        backward(parameters_of(optimizer), 1, scaler.scale)


def test_a_disabled_scaler_allows_stepping_in_backward():
    optimizer = ADAMW.build(weights(), in_backward=True)
    scaled_step(torch.amp.GradScaler(DEVICE.type, enabled=False), optimizer, 0)
    assert_identical(snapshot(optimizer), snapshot(train(ADAMW.build(weights()), 1)))


@pytest.mark.real_gpu
def test_the_host_does_not_wait(scaler):
    optimizer = ADAMW.build(weights(), max_grad_norm=1.0)
    scaled_step(scaler, optimizer, 0)
    backward(parameters_of(optimizer), 1, scaler.scale)
    torch.cuda.set_sync_debug_mode("error")
    try:
        scaler.step(optimizer)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert optimizer.state[parameters_of(optimizer)[0]]["step"] == 2
