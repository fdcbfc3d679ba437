"""Gradients that are zero, tiny or not finite."""

import math

import pytest
import torch

from support.checks import assert_finite, assert_identical, checked_step, snapshot
from support.dynamic8 import BLOCK
from support.storage import decode_state, formats_of
from support.table import CAME, EVERY_ELEMENTWISE, MATRIX_RULES, REDUCING, all_but
from support.tensors import DTYPES, gradient, weights

pytestmark = pytest.mark.each_rule

DEAD = {"all": slice(None), "one block": slice(BLOCK, 2 * BLOCK), "one element": 300}
DEAD_IN_MATRICES = {"all": ..., "matrix": 1, "row": (1, 2), "column": (1, ..., 17)}


def with_small_eps(row):
    return row.setting(eps=1e-8) if isinstance(row.settings.get("eps"), float) else row


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dead", DEAD.values(), ids=DEAD)
def test_zero_gradients_leave_their_weights_in_place(stored_rule, dead, dtype):
    # 1e-8 is zero in f16, so f16 arithmetic would divide zero by zero.
    row = with_small_eps(stored_rule).without_decay()
    [param] = weights([(3 * BLOCK,)], DTYPES[dtype])
    start = param.detach().clone()
    optimizer = row.build([param])
    for step in range(3):
        param.grad = gradient(param.shape, step).to(param.dtype)
        param.grad[dead] = 0
        checked_step(optimizer, row)
    assert_identical(param.detach()[dead], start[dead])
    # These keep a floor under their second moments.
    if row.class_name not in ("Adagrad", "Adamax", "CAME"):
        for moment in decode_state(optimizer.state[param]).values():
            assert (moment[dead] == 0).all()


@pytest.mark.rules([*REDUCING, CAME, *MATRIX_RULES])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dead", DEAD.values(), ids=DEAD)
def test_zero_blocks_in_a_matrix_leave_everything_finite(stored_rule, dead, dtype):
    [param] = weights([(3, BLOCK)], DTYPES[dtype])
    optimizer = with_small_eps(stored_rule).build([param])
    for step in range(3):
        param.grad = gradient(param.shape, step).to(param.dtype)
        param.grad.view(-1)[dead] = 0
        optimizer.step()
        assert_finite(optimizer)


@pytest.mark.rules([*REDUCING, CAME, *MATRIX_RULES])
@pytest.mark.parametrize("dead", DEAD_IN_MATRICES.values(), ids=DEAD_IN_MATRICES)
def test_zero_gradients_in_a_matrix_leave_their_weights_in_place(rule, dead):
    row = rule.without_decay()
    [param] = weights([(2, 5, 19)])
    start = param.detach().clone()
    optimizer = row.build([param])
    for step in range(4):
        param.grad = gradient(param.shape, step)
        param.grad[dead] = 0
        checked_step(optimizer, row)
    assert_identical(param.detach()[dead], start[dead])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.rules(EVERY_ELEMENTWISE)
def test_a_non_finite_gradient_harms_only_its_own_weight(stored_rule, bad, dtype):
    row, victim = stored_rule.without_decay(), 300
    results = []
    for value in (bad, 0.0):
        [param] = weights([(3 * BLOCK,)], DTYPES[dtype])
        param.grad = gradient(param.shape, 0).to(param.dtype)
        param.grad[victim] = value
        optimizer = row.build([param])
        optimizer.step()
        results += snapshot(optimizer)
    got, want = results

    # These move by a sign, or not at all in their first step.
    assert got["weight"][victim].isfinite() == (row.class_name in ("Lion", "Rprop", "ADOPT"))
    state = optimizer.state[param]
    for name, fmt in formats_of(state).items():
        if fmt == "dynamic8":
            assert decode_state({k: got[k] for k in (name, f"{name}_absmax")})[name][victim] == 0
    for name, tensor in got.items():
        if tensor.shape == param.shape:
            tensor[victim] = want[name][victim]
    assert_identical(got, want)


@pytest.mark.rules(all_but(*EVERY_ELEMENTWISE))
@pytest.mark.parametrize("fmt", ["dynamic8"])
def test_a_nan_that_enters_a_sum_spoils_no_neighbouring_scale(rule, fmt):
    results = []
    for value in (math.nan, 0.0):
        [param] = weights([(3 * BLOCK,)])
        param.grad = gradient(param.shape, 0)
        param.grad[300] = value
        # A norm that is NaN would rightly reach every element.
        row = rule.without_decay().using(state_format=fmt, min_8bit_size=1, max_grad_norm=None)
        optimizer = row.build([param])
        optimizer.step()
        results.append({k: v for k, v in optimizer.state[param].items() if k.endswith("_absmax")})
    got, want = results
    if rule == CAME:
        # So does the update's root mean square, which enters the momentum.
        want["exp_avg_absmax"].zero_()
    assert got
    assert_identical(got, want)


def test_f16_weights_with_small_gradients_train_as_with_f32_state(rule):
    # The square of such a gradient, times 1 - beta2, is below the least f16.
    row = with_small_eps(rule).without_decay()
    results = []
    for storage in ({}, {"state_format": "f32"}):
        [param] = weights([(300,)], torch.float16)
        optimizer = row.build([param], **storage)
        for step in range(5):
            param.grad = (1e-3 * gradient(param.shape, step)).half()
            checked_step(optimizer, row)
        results.append(snapshot(optimizer))
    assert_identical(*results)
