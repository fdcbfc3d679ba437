"""The mathematics of Automagic3 and Automagic4."""

import math

import pytest
import torch

from support.checks import (
    UPDATE_ERROR,
    arithmetic_error,
    assert_identical,
    assert_pools,
    checked_step,
    checked_training,
    reduction_error,
    snapshot,
)
from support.storage import decode_state, formats_of, pooled_state
from support.table import AUTOMAGIC3, AUTOMAGIC4
from support.tensors import DTYPES, exact, gradient, noise, parameter, set_gradients, train, weights

pytestmark = pytest.mark.rules([AUTOMAGIC3, AUTOMAGIC4])

SHAPES = [(19, 37), (3, 2, 5, 3), (75,), ()]
F32_MAX = torch.finfo(torch.float32).max


def opinionated_gradient(shape, step, index):
    """A third of the elements keep their sign, a few alternate, and the rest are noise."""
    values, kind = gradient(shape, step, index), noise(shape, 77 + index)
    values = torch.where(kind > 0.4, values.abs() * noise(shape, 99).sign(), values)
    return torch.where(kind < -1.2, values.abs() * (-1) ** step, values)


def assert_follows_the_reference(row, shapes, steps):
    """The reference keeps its own window, rate and moments, so none is read from the optimizer."""
    params = weights(shapes)
    optimizer = row.build(params)
    results, pooled = [(exact(param), {}) for param in params], {}
    relative = UPDATE_ERROR + reduction_error(max(param.numel() for param in params))
    allowed, drift = [0.0] * len(params), relative
    for step in range(steps):
        for index, param in enumerate(params):
            param.grad = opinionated_gradient(param.shape, step, index)
        members = [
            (p, exact(param.grad), state, step + 1)
            for param, (p, state) in zip(params, results, strict=True)
        ]
        rate = pooled.get("rate")
        results, pooled = row.reference(members, pooled, **row.settings)
        optimizer.step()
        for index, param in enumerate(params):
            want = results[index][0]
            allowed[index] += arithmetic_error(members[index][0], want, 2 * drift)
            assert (exact(param) - want).norm() <= allowed[index], f"step {step}, #{index}"
        # The rate is a product with one factor for each vote.
        drift += relative * (pooled["rate"] != rate)
        assert_pools(optimizer.param_groups[0], pooled, drift)
    return optimizer


# Bits alone, one byte, and bytes with bits; the stand-in takes the kinds that no other test does.
@pytest.mark.parametrize("length", [2, 3, 8, pytest.param(13, marks=pytest.mark.standin), 33, 64])
def test_a_run_with_each_length_of_window(rule, length):
    row = rule.setting(polarity_history=length, lr=1e-3)
    optimizer = assert_follows_the_reference(row, [(7, 37), (3, 2, 5, 3), (21,)], length + 6)
    assert abs(math.log(optimizer.get_learning_rates()[0] / 1e-3)) > 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"beta2": 0.999},
        {"beta2": 0.0},
        {"eps": 0.05},
        {"clip_threshold": 0.3},
        {"clip_threshold": 100.0},
        {"weight_decay": 0.0},
        {"max_lr": 0.015},
        {"lr": 1.0, "max_lr": 0.01},
        {"lr": 1e-6, "min_lr": 0.01},
    ],
    ids=str,
)
def test_each_setting(rule, settings):
    assert_follows_the_reference(rule.setting(**settings), SHAPES, 6)


@pytest.mark.parametrize("target", [1e-3, 1.9])
def test_step_target(target):
    assert_follows_the_reference(AUTOMAGIC4.setting(step_target=target), SHAPES, 6)


@pytest.mark.parametrize(("sign", "limit"), [(1, 0.1), (-1, 0.005)], ids=["steady", "alternating"])
def test_the_rate_stops_at_its_limits(rule, sign, limit):
    row = rule.setting(min_lr=0.005, max_lr=0.1)
    [param] = weights([(5, 7)])
    optimizer = row.build([param])
    for step in range(8):
        param.grad = sign**step * gradient(param.shape, 0)
        checked_step(optimizer, row)
    assert optimizer.get_learning_rates() == [pytest.approx(limit, rel=2.0**-24)]


@pytest.mark.standin
@pytest.mark.parametrize(
    ("fraction", "chosen"),
    [(1e-9, 0.01), (0.125, 0.01), (0.126, 0.1), (0.5, 0.1), (0.75, 1), (0.751, 10), (1.0, 10)],
)
def test_the_reference_is_a_quantile_by_element_count(fraction, chosen):
    # A constant gradient is its own sensitivity. In rising order the shares are 1, 3, 2 and 2 of 8.
    sizes = {1: (4, 4), 0.01: (8,), 10: (16,), 0.1: (2, 3, 4)}
    params = weights(sizes.values())
    for param, size in zip(params, sizes, strict=True):
        param.grad = torch.full_like(param, size)
    optimizer = AUTOMAGIC4.build(params, sensitivity_quantile=fraction)
    optimizer.step()
    error = (1 + abs(math.log(chosen))) * reduction_error(24)
    assert pooled_state(optimizer.param_groups[0])["reference"] == pytest.approx(chosen, rel=error)


def test_the_first_step_of_each_group_only_measures():
    early, late = weights([(5, 7), (9,)])
    optimizer = AUTOMAGIC4.build([{"params": [early]}, {"params": [late]}])
    late.requires_grad_(False)
    for measured in (early, late):
        measured.requires_grad_(True)
        start = exact(measured)
        checked_training(optimizer, AUTOMAGIC4, steps=1)
        assert_identical(exact(measured), start)
    checked_training(optimizer, AUTOMAGIC4, steps=3, start=1)


@pytest.mark.standin
def test_tensors_that_miss_steps_vote_only_with_a_full_window(rule):
    params = weights([(5, 7), (9,), (2, 3, 3), (33,)])
    optimizer = rule.build([{"params": params[:3]}, {"params": params[3:]}])
    for step, present in enumerate(["0", "03", "01", "3", "123", "02", "1", "0123"]):
        set_gradients(params, step)
        for index, param in enumerate(params):
            param.grad = param.grad if str(index) in present else None
        checked_step(optimizer, rule)


@pytest.mark.parametrize("length", [2, 3, 8, 13, 33, 64])
def test_a_matrix_keeps_its_factors_and_h_bits_for_each_element(length):
    [param] = weights([(2, 12, 35)], torch.bfloat16)
    state = train(AUTOMAGIC4.build([param], polarity_history=length), 1).state[param]
    planes = [tensor for name, tensor in state.items() if name.startswith("signs")]
    assert sum(plane.untyped_storage().nbytes() for plane in planes) == length * param.numel() / 8
    got = {name: (fmt, state[name].shape) for name, fmt in formats_of(state).items()}
    assert got == {"exp_avg_sq_row": ("f32", (2, 12, 1)), "exp_avg_sq_col": ("f32", (2, 1, 35))}


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_16_bit_weights_keep_f32_moments(rule, dtype):
    params = weights(SHAPES, DTYPES[dtype])
    optimizer = rule.build(params)
    checked_training(optimizer, rule, steps=4)
    assert {fmt for p in params for fmt in formats_of(optimizer.state[p]).values()} == {"f32"}


def test_steps_too_small_for_bf16_move_it_on_average(rule):
    count, steps, rate = 2**14, 16, 2.0**-12
    param = parameter(torch.full((128, count // 128), 1.5), torch.bfloat16)
    settings = {"lr": rate, "max_lr": rate, "clip_threshold": 1.0, "weight_decay": 0.0}
    optimizer = rule.build([param], **settings)
    for _ in range(steps + (rule == AUTOMAGIC4)):
        param.grad = torch.ones_like(param)
        optimizer.step()
    # Each step takes a weight down by an ulp of 2^-7 with a chance of 1 in 32.
    deviation = 2.0**-7 * math.sqrt(steps / 32 / count)
    assert 1.5 - exact(param).mean() == pytest.approx(steps * rate, abs=5 * deviation)


@pytest.mark.standin
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_gradient_counts_as_zero(rule, bad):
    results = []
    for value in (bad, 0.0):
        params = weights(SHAPES)
        optimizer = rule.build(params)
        for step in range(4):
            set_gradients(params, step)
            for param in params:
                param.grad.view(-1)[step % 2 :: 5] = value
            optimizer.step()
        results.append(snapshot(optimizer))
    assert_identical(*results)


@pytest.mark.standin
@pytest.mark.parametrize("scale", [1e-40, 1e-25, 1e-14, 1e12, 1e17])
def test_very_large_and_very_small_gradients_take_the_reference_step(rule, scale):
    row = rule.setting(weight_decay=0.0)
    params = weights(SHAPES[:2] if scale < 1e-15 else SHAPES)
    optimizer = row.build(params)
    for step in range(4):
        for param in params:
            param.grad = scale * gradient(param.shape, step)
        checked_step(optimizer, row)


EXTREMES = {
    "squares overflow": lambda g: 1e25 * g,
    "sums of squares overflow": lambda g: 1.5e19 * g.sign(),
    "all the largest": lambda g: F32_MAX * g.sign(),
    "one the largest": lambda g: torch.where(g == g.max(), F32_MAX, g),
    "one the largest, among zeros": lambda g: torch.where(g == g.max(), F32_MAX, 0.0),
    "one large, among tiny": lambda g: torch.where(g == g.max(), 1e18, 1e-20 * g),
    "every magnitude": lambda g: g.sign() * torch.exp(60 * g.roll(1)).clamp(max=F32_MAX),
    "subnormal": lambda g: 1e-44 * g,
    "zero": lambda g: 0 * g,
}


@pytest.mark.standin
@pytest.mark.parametrize("beta2", [0.0, 0.999])
@pytest.mark.parametrize("extreme", EXTREMES.values(), ids=EXTREMES)
def test_finite_gradients_leave_everything_finite_and_steps_bounded(rule, extreme, beta2):
    row = rule.setting(beta2=beta2, weight_decay=0.0)
    params = weights([*SHAPES, (3, 300), (300, 3)])
    optimizer = row.build(params)
    for step, is_extreme in enumerate([True, True, False, True, False]):
        set_gradients(params, step)
        for param in params if is_extreme else []:
            param.grad.copy_(extreme(param.grad))
        starts, signs = [exact(p) for p in params], [exact(p.grad).sign() for p in params]
        longest = optimizer.get_learning_rates()[0] * row.settings["clip_threshold"]
        optimizer.step()
        for param, start, sign in zip(params, starts, signs, strict=True):
            move = start - exact(param)
            assert (move * sign >= 0).all()
            assert move.abs().max() <= longest * (1 + UPDATE_ERROR) + 2.0**-23 * start.abs().max()
            assert all(m.isfinite().all() for m in decode_state(optimizer.state[param]).values())
        pooled = pooled_state(optimizer.param_groups[0])
        assert len(pooled) == (2 if rule == AUTOMAGIC4 else 1)
        assert all(0 < value < math.inf for value in pooled.values())
