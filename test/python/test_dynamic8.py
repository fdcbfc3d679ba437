"""The blockwise 8-bit format, bit by bit."""

import math

import pytest
import torch

import fusestep.optim
from support import dynamic8
from support.checks import assert_identical, snapshot
from support.dynamic8 import BLOCK, SIGNED_ZERO
from support.storage import decode_state, formats_of, is_signed, precise_in
from support.table import GALORE, WITH_MOMENTS, all_but
from support.tensors import DEVICE, exact, gradient, noise, parameter, train, weights

pytestmark = pytest.mark.standin

EIGHT_BIT = {"state_format": "dynamic8", "min_8bit_size": 1}

# A tie to within f32 rounding: 4 ulp in the table, and as much again in scaling the value.
TIE = 8 * 2.0**-23

both_tables = pytest.mark.parametrize("signed", [True, False], ids=["signed", "unsigned"])


def encode(values, signed):
    """Have a kernel store `values`; return what it was given, its codes and its scales.

    With betas of zero Adam's moments are the gradient and its square, so an unsigned value is met
    only as nearly as an f32 square can.
    """
    grad = (values if signed else values.sqrt()).to(DEVICE, torch.float32)
    param = parameter(torch.zeros_like(grad))
    param.grad = grad
    optimizer = fusestep.optim.AdamW([param], betas=(0.0, 0.0), **EIGHT_BIT)
    optimizer.step()
    name, given = ("exp_avg", grad) if signed else ("exp_avg_sq", grad * grad)
    state = optimizer.state[param]
    return exact(given), state[name].cpu().long(), exact(state[f"{name}_absmax"])


def assert_encodes(values, signed):
    given, codes, scales = encode(values, signed)
    assert_identical(scales, dynamic8.scales_of(given))
    lowest, highest = (dynamic8.codes_of(given, signed, nudge) for nudge in (-TIE, TIE))
    assert_identical(codes, codes.clamp(lowest, highest))
    return codes


def block_led_by_one(ratios):
    """One block whose scale is 1, holding up to 255 other values."""
    return torch.cat([torch.ones(1, dtype=torch.float64), ratios])


@both_tables
@pytest.mark.parametrize("scale", [1.0, 0.37, 1234.5])
def test_every_table_entry_gets_its_own_code(signed, scale):
    _, codes, _ = encode(dynamic8.table(signed) * scale, signed)
    assert_identical(codes, torch.arange(256))


@both_tables
@pytest.mark.parametrize("scale", [1.0, 0.37, 1234.5])
@pytest.mark.parametrize("side", [-1, 1], ids=["below", "above"])
def test_each_side_of_every_midpoint(signed, scale, side):
    midpoints = dynamic8.midpoints(signed)
    probes = midpoints + side * 2 * TIE * midpoints.abs()
    _, codes, _ = encode(block_led_by_one(probes) * scale, signed)
    want = torch.arange(255) + (side > 0)
    assert_identical(codes[1:], want if signed else want.clamp(min=1))


@both_tables
def test_a_midpoint_takes_either_neighbour(signed):
    assert_encodes(block_led_by_one(dynamic8.midpoints(signed)), signed)


@both_tables
def test_random_values_over_nine_decades(signed):
    shape = (64, 4 * BLOCK)
    values = noise(shape, 1) * 10 ** (-9 * torch.special.ndtr(noise(shape, 2)))
    codes = assert_encodes(values if signed else values.abs(), signed)
    assert codes.unique().numel() > 250


@both_tables
@pytest.mark.parametrize("size", [1, 2, 15, 17, 255, 257, 511, 513])
def test_short_last_block(signed, size):
    # Rising, so that the scale of the last block is its last element.
    assert_encodes(torch.linspace(0.01, 1.0, size), signed)


@both_tables
@pytest.mark.parametrize("scale", [2e-45, 1e-43, 1e-39, 1.2e-38, 1e-33, 1e38, 3.4e38], ids=str)
def test_scales_whose_reciprocal_leaves_the_normal_range(signed, scale):
    assert_encodes(dynamic8.table(signed) * scale, signed)


@both_tables
def test_the_scale_is_found_at_any_position(signed):
    values = torch.full((BLOCK, BLOCK), 0.25).fill_diagonal_(-4.0 if signed else 4.0)
    _, _, scales = encode(values, signed)
    assert_identical(scales, exact(values.diagonal()))


@both_tables
def test_every_code_decodes_to_within_four_ulp(signed):
    param = parameter(torch.zeros(256, BLOCK))
    param.grad = torch.zeros_like(param)
    optimizer = fusestep.optim.AdamW([param], betas=(0.5, 0.5), **EIGHT_BIT)
    optimizer.step()
    # A block of one code, scaled by 2 and then halved, has that code's value as its next scale.
    name = "exp_avg" if signed else "exp_avg_sq"
    optimizer.state[param][name].copy_(torch.arange(256)[:, None])
    optimizer.state[param][f"{name}_absmax"].fill_(2.0)
    optimizer.step()

    want = dynamic8.table(signed)
    ulp = torch.where(want == 0, 0.0, 2.0 ** (want.abs().log2().floor() - 23))
    error = (exact(optimizer.state[param][f"{name}_absmax"]) - want).abs()
    assert (error > 4 * ulp).nonzero().flatten().tolist() == []


@both_tables
def test_an_all_zero_block_has_scale_zero_and_the_zero_code(signed):
    values = torch.ones(3, BLOCK)
    values[1] = 0
    _, codes, scales = encode(values, signed)
    assert scales.tolist() == [1, 0, 1]
    assert codes[1].unique().tolist() == [SIGNED_ZERO if signed else 0]


def test_a_negative_extreme_becomes_the_scale():
    _, codes, scales = encode(dynamic8.table(signed=True) * -3, signed=True)
    assert scales.tolist() == [-3]
    assert_identical(codes, torch.arange(256))


@pytest.mark.parametrize(("plus", "minus"), [(0, 1), (1, 0), (3, 19), (19, 3), (0, 255), (255, 0)])
def test_the_positive_extreme_wins_a_tie(plus, minus):
    values = torch.zeros(BLOCK)
    values[plus], values[minus] = 2, -2
    _, codes, scales = encode(values, signed=True)
    assert scales.tolist() == [2]
    assert (codes[plus], codes[minus]) == (255, 0)


def test_a_constant_negative_gradient_moves_as_far_as_with_f32_state():
    steps, distances = 1000, []
    for cls in (fusestep.optim.AdEMAMix8bit, fusestep.optim.AdEMAMix32bit):
        param = parameter(torch.zeros(4096))
        param.grad = torch.full_like(param, -1.0)
        optimizer = cls([param])
        for _ in range(steps):
            optimizer.step()
        distances.append(exact(param))
    torch.testing.assert_close(*distances, rtol=steps * TIE, atol=0)


@pytest.mark.parametrize(("small", "large"), [(4e-8, 1.0), (1e-30, 1.0), (1e-42, 1e30)], ids=str)
def test_a_positive_unsigned_value_never_becomes_zero(small, large):
    _, codes, _ = encode(torch.tensor([large, small, 0.0], dtype=torch.float64), signed=False)
    assert codes.tolist() == [255, 1, 0]


def test_a_tiny_gradient_beside_a_large_one_takes_no_giant_step():
    param = parameter([0.0, 0.0])
    optimizer = fusestep.optim.Adam8bit([param], lr=1e-3, min_8bit_size=1)
    param.grad = param.new_tensor([1.0, 2e-4])
    optimizer.step()
    param.grad.zero_()
    for _ in range(5):
        before = param[1].item()
        optimizer.step()
        assert 0 < before - param[1].item() < 1e-3


@both_tables
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_value_is_stored_as_zero_and_left_out_of_the_scale(signed, bad):
    values = noise((3, BLOCK), 0).abs()
    values[0, 0] = values[1, -1] = values[2] = bad
    codes = assert_encodes(values, signed)
    assert codes[~values.isfinite().cpu()].unique().tolist() == [SIGNED_ZERO if signed else 0]


@pytest.mark.rules(WITH_MOMENTS)
def test_the_weight_moves_by_the_unrounded_moments(rule):
    narrow = train(rule.build(weights(), **EIGHT_BIT), 1)
    wide = train(rule.build(weights(), state_format="f32"), 1)
    for got, want in zip(snapshot(narrow), snapshot(wide), strict=True):
        # Rounded moments would be out by about 1e-4.
        torch.testing.assert_close(got["weight"], want["weight"], rtol=0, atol=1e-7)


@pytest.mark.parametrize("shape", [(4096,), (17, 241), (3, 5, 7, 41)], ids=str)
@pytest.mark.rules(all_but(GALORE, among=WITH_MOMENTS))
def test_state_takes_a_byte_an_element_and_four_a_block(rule, shape):
    [param] = weights([shape])
    state = train(rule.build([param], state_format="dynamic8"), 1).state[param]
    names, blocks = list(formats_of(state)), dynamic8.block_count(param.numel())
    assert state.keys() == {
        "step",
        *precise_in(state),
        *names,
        *(f"{name}_absmax" for name in names),
    }
    for name in names:
        codes, scales = state[name], state[f"{name}_absmax"]
        assert (codes.dtype, codes.shape) == (torch.uint8, param.shape)
        assert (scales.dtype, scales.shape) == (torch.float32, (blocks,))
        assert codes.untyped_storage().nbytes() == param.numel()
        assert scales.untyped_storage().nbytes() == 4 * blocks


@pytest.mark.rules(WITH_MOMENTS)
def test_bitsandbytes_reads_the_state(rule):
    functional = pytest.importorskip("bitsandbytes.functional")
    [param] = weights([(4100,)])
    optimizer = rule.build([param], state_format="dynamic8")
    param.grad = gradient(param.shape, 0)
    optimizer.step()
    state = optimizer.state[param]
    for name, want in decode_state(state).items():
        got = functional.dequantize_blockwise(
            state[name],
            absmax=state[f"{name}_absmax"],
            code=functional.create_dynamic_map(signed=is_signed(name)).to(DEVICE),
            blocksize=BLOCK,
        )
        torch.testing.assert_close(exact(got), want, rtol=TIE, atol=0)
