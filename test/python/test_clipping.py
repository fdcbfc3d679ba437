"""`max_grad_norm`, against `clip_grad_norm_` and the references."""

import math

import pytest
import torch

from support.checks import (
    assert_identical,
    assert_reports_the_norm,
    assert_trains_like,
    checked_step,
    checked_training,
    snapshot,
)
from support.table import ADAFACTOR, ADAM, ADAMW, PLAIN_SGD, SGD
from support.tensors import DTYPES, gradient, parameter, set_gradients, train, weights

# The norms of the first steps are about 19, 2, 6, 38 and 1, so this clips some of them.
LIMIT = 3.14159
CLIPPED = ADAMW.setting(max_grad_norm=LIMIT)


@pytest.mark.parametrize(
    "row",
    [pytest.param(ADAMW, marks=pytest.mark.standin), ADAM.setting(maximize=True), SGD, ADAFACTOR],
    ids=str,
)
def test_a_run_follows_torch_after_clip_grad_norm(row):
    def make_peer(copies):
        def clip(*_):
            torch.nn.utils.clip_grad_norm_(copies, LIMIT)

        peer = row.torch_class(copies, **row.settings)
        peer.register_step_pre_hook(clip)
        return peer

    assert_trains_like(row.build(weights(), max_grad_norm=LIMIT), make_peer, 6)


def test_every_rule_clips(rule):
    row = rule.setting(max_grad_norm=LIMIT)
    params = weights()
    optimizer = row.build(params)
    for step in range(4):
        checked_training(optimizer, row, steps=1, start=step)
        assert_reports_the_norm(optimizer, [param.grad for param in params])


@pytest.mark.standin
def test_one_norm_spans_types_formats_and_sizes():
    shapes = [(2**17 + 3,), (67, 63), (0,), (), (5,), (300,)]
    dtypes = [torch.float32, torch.bfloat16] * 3
    params = [weights([shape], dtype)[0] for shape, dtype in zip(shapes, dtypes, strict=True)]
    groups = [{"params": params[:3], "state_format": "dynamic8"}, {"params": params[3:]}]
    optimizer = CLIPPED.build(groups, state_format="f32")
    checked_training(optimizer, CLIPPED)
    assert_reports_the_norm(optimizer, [param.grad for param in params])


@pytest.mark.standin
def test_every_element_counts_once():
    # Sums of ones are exact, and there are 600^2 of them.
    shapes = [(2**17 + 1,), (0,), (1,), (2**16,), (257, 33), (17,)]
    shapes.append((600**2 - sum(map(math.prod, shapes)),))
    params = weights(shapes)
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = CLIPPED.build(params)
    optimizer.step()
    assert float(optimizer.grad_norm) == 600


@pytest.mark.standin
def test_the_norm_spans_the_groups_that_set_a_limit_and_each_keeps_its_own():
    params, limits = weights([(9, 31), (70,), (40,)]), [LIMIT, None, 0.5]
    groups = [{"params": [p], "max_grad_norm": x} for p, x in zip(params, limits, strict=True)]
    optimizer = ADAMW.build(groups)
    checked_training(optimizer, *(ADAMW.setting(max_grad_norm=x) for x in limits), steps=3)
    assert_reports_the_norm(optimizer, [params[0].grad, params[2].grad])


@pytest.mark.standin
def test_a_tensor_without_a_gradient_leaves_the_norm():
    params = weights()
    optimizer = train(CLIPPED.build(params), 1)
    params[0].grad = None
    checked_step(optimizer, CLIPPED)
    assert_reports_the_norm(optimizer, [param.grad for param in params[1:]])


def test_the_limit_may_change_start_and_stop_between_steps():
    optimizer = ADAMW.build(weights())
    for step, limit in enumerate([None, 0.5, 0.25, None, 0.1]):
        optimizer.param_groups[0]["max_grad_norm"] = limit
        checked_training(optimizer, ADAMW.setting(max_grad_norm=limit), steps=1, start=step)


@pytest.mark.parametrize("limit", [1e3, math.inf])
def test_a_limit_that_is_not_reached_changes_no_bit(limit):
    clipped = train(ADAMW.build(weights(), max_grad_norm=limit), 3)
    assert_identical(snapshot(clipped), snapshot(train(ADAMW.build(weights()), 3)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_gradients_are_left_as_they_were(dtype):
    params = weights(dtype=DTYPES[dtype])
    set_gradients(params)
    want = [param.grad.clone() for param in params]
    checked_step(CLIPPED.build(params), CLIPPED)
    assert_identical([param.grad for param in params], want)


@pytest.mark.parametrize(
    ("dtype", "scale", "limit"),
    [("f32", 0.0, 1.0), ("f32", 1e-7, 1e-6), ("f32", 1e17, 1.0), ("f16", 1e4, 1.0)],
    ids=["zero", "as small as the 1e-6 in the formula", "huge", "with squares beyond f16"],
)
def test_gradients_of_any_size(dtype, scale, limit):
    row = SGD.setting(max_grad_norm=limit)
    [param] = weights([(300,)], DTYPES[dtype])
    param.grad = (scale * gradient(param.shape, 0)).to(param.dtype)
    optimizer = row.build([param])
    checked_step(optimizer, row)
    assert_reports_the_norm(optimizer, [param.grad])


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_gradient_does_what_it_does_in_torch(bad):
    ours, theirs = ([parameter([1.0, 2.0]), parameter([3.0])] for _ in range(2))
    for params in (ours, theirs):
        params[0].grad, params[1].grad = params[0].new_tensor([bad, 1]), params[1].new_ones(1)
    optimizer = PLAIN_SGD.build(ours, weight_decay=0, max_grad_norm=1.0)
    optimizer.step()
    norm = torch.nn.utils.clip_grad_norm_(theirs, 1.0)
    torch.optim.SGD(theirs).step()
    got, want = [float(optimizer.grad_norm), *ours], [float(norm), *theirs]
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
