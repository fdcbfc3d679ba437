"""fp8, mulaw8 and mulaw4, code by code, and as state that is saved and converted."""

import itertools
import math

import pytest
import torch

import fusestep
import fusestep.optim
from support import scaled
from support.checks import (
    UPDATE_ERROR,
    assert_identical,
    assert_same_bits,
    assert_stores,
    assert_unbiased,
    checked_training,
    refused,
    snapshot,
    states,
)
from support.scaled import BLOCK
from support.storage import decode_state, formats_of
from support.table import ADAMW, CAME, LAMB
from support.tensors import DEVICE, exact, noise, parameter, train, twins, weights

# A tie to within f32 rounding: the reciprocal, two products and a sum.
TIE = 4 * 2.0**-23

each_format = pytest.mark.parametrize("fmt", scaled.FORMATS.values(), ids=str)
both_signs = pytest.mark.parametrize("signed", [True, False], ids=["signed", "unsigned"])
both_roundings = pytest.mark.parametrize("rounding", ["nearest", "stochastic"])


def adamw(params, fmt, **keywords):
    return ADAMW.build(params, state_format=str(fmt), min_8bit_size=1, **keywords)


def encode(values, fmt, signed, rounding="nearest"):
    """Have a kernel store `values`; return what it was given, its ranks and its scales.

    With betas of zero Adam's moments are the gradient and its square.
    """
    grad = (values if signed else values.abs().sqrt()).to(DEVICE, torch.float32)
    param = parameter(torch.zeros_like(grad))
    param.grad = grad
    optimizer = adamw([param], fmt, betas=(0.0, 0.0), rounding=rounding, seed=1)
    optimizer.step()
    name, given = ("exp_avg", grad) if signed else ("exp_avg_sq", grad * grad)
    state = optimizer.state[param]
    assert state[name].shape == fmt.shape_of_codes(grad.shape)
    ranks = fmt.ranks(state[name], signed, grad.shape)
    return exact(given), ranks, exact(state[fmt.scale_name(name)])


def assert_encodes(values, fmt, signed):
    given, ranks, scales = encode(values, fmt, signed)
    assert_identical(scales, scaled.scales_of(given))
    ends = torch.stack([fmt.nearest_ranks(given, signed, nudge) for nudge in (-TIE, TIE)])
    assert_identical(ranks, ranks.clamp(*ends.aminmax(dim=0)))
    return ranks


def led_by_one(ratios):
    """A block for each ratio, whose scale is 1."""
    blocks = ratios[..., None].repeat_interleave(BLOCK, -1)
    blocks[..., 0] = 1
    return blocks


def all_ranks(fmt, signed):
    top = len(fmt.levels(signed)) - 1
    return torch.arange(-top if signed else 0, top + 1)


def all_values(fmt, signed):
    ranks = all_ranks(fmt, signed)
    return ranks.sign() * fmt.levels(signed)[ranks.abs()]


@pytest.mark.standin
@each_format
@both_signs
class TestCodes:
    @pytest.mark.parametrize("scale", [1.0, 0.37, 1234.5])
    def test_every_value_gets_its_own_code(self, fmt, signed, scale):
        ranks = assert_encodes(led_by_one(all_values(fmt, signed)) * scale, fmt, signed)
        assert_identical(ranks[:, 1], all_ranks(fmt, signed))

    @pytest.mark.parametrize("share", [0.499, 0.5, 0.501])
    def test_round_every_midpoint(self, fmt, signed, share):
        values = all_values(fmt, signed)
        assert_encodes(led_by_one(values[:-1].lerp(values[1:], share)) * 0.37, fmt, signed)

    def test_random_values_over_seven_decades(self, fmt, signed):
        shape = (33, 4 * BLOCK)
        values = noise(shape, 1) * 10 ** (-7 * torch.special.ndtr(noise(shape, 2)))
        ranks = assert_encodes(values, fmt, signed)
        assert ranks.unique().numel() > 0.9 * len(all_ranks(fmt, signed))

    def test_lengths_round_a_byte_a_block_and_a_tile(self, fmt, signed):
        for shape in [(), (1,), (2,), (3, 5), (63,), (65,), (2, 64), (1023,), (1025,), (7, 166)]:
            rising = torch.linspace(0.01, 1.0, math.prod(shape)).reshape(shape)
            assert_encodes(rising, fmt, signed)

    def test_scales_whose_reciprocal_leaves_the_normal_range(self, fmt, signed):
        # In turn, so that they share tiles with ordinary blocks.
        scales = torch.tensor([2e-45, 1, 1e-43, 1e-39, 1.2e-38, 1e38, 3.4e38], dtype=torch.float64)
        blocks = led_by_one(all_values(fmt, signed))
        assert_encodes(blocks[:, None] * scales[:, None], fmt, signed)

    def test_the_scale_is_found_at_any_position(self, fmt, signed):
        values = torch.full((BLOCK, BLOCK), 0.25).fill_diagonal_(-4.0)
        assert encode(values, fmt, signed)[2].tolist() == [4] * BLOCK

    def test_every_code_decodes_to_its_value(self, fmt, signed):
        # A block of one code, scaled by 2 and then halved, has its magnitude as its next scale.
        codes = torch.arange(2**fmt.bits, dtype=torch.uint8) * (17 if fmt.bits == 4 else 1)
        ranks = fmt.ranks(codes[:, None], signed)[:, 0]
        valid = torch.isin(ranks, all_ranks(fmt, signed))
        codes, ranks = codes[valid], ranks[valid]
        param = parameter(torch.zeros(len(codes), BLOCK))
        param.grad = torch.zeros_like(param)
        optimizer = adamw([param], fmt, betas=(0.5, 0.5))
        optimizer.step()
        name, state = "exp_avg" if signed else "exp_avg_sq", optimizer.state[param]
        state[name].copy_(codes[:, None])
        state[fmt.scale_name(name)].fill_(2.0)
        optimizer.step()
        got = fmt.decode(state, name, signed)[:, 0]
        torch.testing.assert_close(
            got, ranks.sign() * fmt.levels(signed)[ranks.abs()], rtol=2.0**-23, atol=0
        )
        # Or a constant gradient would lose a little at every step.
        assert got.max() == 1

    @both_roundings
    def test_zero_and_what_is_not_finite_are_stored_as_zero(self, fmt, signed, rounding):
        values = torch.full((5, BLOCK), 0.25)
        for row, bad in enumerate([0, math.nan, math.inf, -math.inf]):
            values[row, row::7] = values[4, row::4] = bad
        _, ranks, scales = encode(values, fmt, signed, rounding)
        assert scales.tolist() == [0.25] * 4 + [0]
        assert_identical(ranks, (values == 0.25) * all_ranks(fmt, signed)[-1])

    def test_stochastic_rounding_is_unbiased_in_every_gap(self, fmt, signed):
        # The lowest gap of unsigned state has a rule of its own.
        lower, values = (
            x[0 if signed else 1 :] for x in (all_ranks(fmt, signed), all_values(fmt, signed))
        )
        copies = 2**10 // len(lower)
        for chance in (0.1, 0.7):
            ratios = values[:-1].lerp(values[1:], chance)[:, None].expand(-1, copies)
            ranks = encode(led_by_one(ratios) * 4, fmt, signed, "stochastic")[1]
            moves = ranks[..., 1:].flatten(1) - lower[:-1, None]
            assert moves.unique().tolist() == [0, 1]
            assert_unbiased(moves == 1, torch.full((len(moves),), chance, dtype=torch.float64))


@pytest.mark.standin
@each_format
@both_roundings
def test_a_positive_unsigned_value_never_becomes_zero(fmt, rounding):
    ratios = torch.tensor([0, 1e-72, 1e-30, 1e-7, 0.9 * fmt.levels(False)[1]], dtype=torch.float64)
    _, ranks, _ = encode(led_by_one(ratios) * 1e30, fmt, False, rounding)
    assert_identical(ranks[:, 1:], (ratios[:, None] > 0).long().expand(-1, BLOCK - 1))


@each_format
def test_a_tiny_gradient_beside_a_large_one_takes_no_giant_step(fmt):
    param = parameter(torch.zeros(BLOCK))
    optimizer = fusestep.optim.Adam([param], lr=1e-3, state_format=fmt.name, min_8bit_size=1)
    param.grad = torch.logspace(0, -6, BLOCK, device=DEVICE)
    optimizer.step()
    param.grad.zero_()
    for _ in range(5):
        before = exact(param)
        optimizer.step()
        assert (exact(param) - before).abs().max() < 2e-3


def test_torch_reads_fp8_codes():
    [param] = weights([(70, BLOCK)])
    state = train(adamw([param], "fp8"), 2).state[param]
    for name, want in decode_state(state).items():
        codes = state[name].cpu().view(torch.float8_e4m3fn).double()
        torch.testing.assert_close(codes * exact(state[f"{name}_fp8_absmax"])[:, None] / 448, want)


@pytest.mark.standin
def test_formats_with_blocks_of_one_length_mix():
    choice = {"exp_avg": "mulaw4", "exp_avg_sq": "mulaw8"}
    [param] = weights([(67, 63)])
    optimizer = ADAMW.build([param], state_format=choice)
    checked_training(optimizer, ADAMW)
    assert formats_of(optimizer.state[param]) == choice


@pytest.mark.standin
@pytest.mark.parametrize("shape", [(67, 63), (130, 3, 3), (9, 512)], ids=str)
def test_packed_codes_beside_rows_and_columns(shape):
    optimizer = CAME.build(weights([shape]), state_format="mulaw4", min_8bit_size=1)
    checked_training(optimizer, CAME)


def test_those_with_other_lengths_are_refused():
    with pytest.raises(fusestep.SpecError, match="blocks of 64 and 256: fp8 and dynamic8"):
        ADAMW.build(weights([(4096,)]), state_format={"exp_avg": "fp8", "exp_avg_sq": "dynamic8"})


@pytest.mark.standin
@pytest.mark.parametrize("rule", [ADAMW, LAMB], ids=str)
def test_packed_codes_beside_strided_tensors(rule):
    # Longer than one piece of a strided tensor, and with rows that end within a byte.
    [plain] = weights([(131, 67)])
    strided = torch.nn.Parameter(plain.detach().t().contiguous().t())
    assert_same_bits(*(train(rule.build([p], state_format="mulaw4"), 2) for p in (plain, strided)))


@pytest.mark.host_only
@pytest.mark.parametrize(("fmt", "want"), [("mulaw8", 7.125), ("fp8", 7.125), ("mulaw4", 6.125)])
def test_bytes_for_each_parameter_with_split_master_weights(fmt, want):
    [param] = weights([(768, 768)], torch.bfloat16)
    optimizer = train(fusestep.optim.AdamW([param], state_format=fmt, master_weights="split"), 2)
    tensors = [param, param.grad, *optimizer.state[param].values()]
    size = sum(tensor.untyped_storage().nbytes() for tensor in tensors) / param.numel()
    assert size == pytest.approx(want, abs=1e-4)
    assert size <= 7.2


@each_format
@both_roundings
def test_resuming_changes_no_bit(fmt, rounding, tmp_path):
    params = weights([(9, 31), (4, 70), ()])
    original = train(adamw(params, fmt, rounding=rounding), 2)
    torch.save(original.state_dict(), tmp_path / "saved")
    # The format and the rounding come from the checkpoint.
    resumed = ADAMW.build(twins(params))
    resumed.load_state_dict(torch.load(tmp_path / "saved", weights_only=True))
    assert_same_bits(train(resumed, 3, start=2), train(original, 3, start=2))


@pytest.mark.parametrize(
    ("old", "new"), list(itertools.permutations(["f32", "dynamic8", *scaled.FORMATS], 2))
)
def test_state_is_converted_to_a_new_format(old, new):
    params = weights([(9, 31), (4, 70)])
    source = train(adamw(params, old), 2)
    before = states(source)
    target = adamw(twins(params), new)
    target.load_state_dict(source.state_dict())
    for param, was, now in zip(params, before, states(target), strict=True):
        assert set(formats_of(now).values()) == {new}
        got = decode_state(now, param.shape)
        for name, want in decode_state(was, param.shape).items():
            assert_stores(got[name], want, new, name, UPDATE_ERROR * want.norm())
    # Changing the group's setting does the same.
    source.param_groups[0]["state_format"] = new
    assert_identical(snapshot(train(source, 1)), snapshot(train(target, 1)))


@pytest.mark.parametrize(("old", "new"), list(itertools.product(["mulaw4", "mulaw8"], repeat=2)))
def test_a_checkpoint_of_another_shape_is_refused(old, new):
    source = train(adamw(weights([(4, 70)]), old), 1)
    target = train(adamw(weights([(70, 4)]), new), 1)
    with refused(target, ValueError, "exp_avg.* has shape"):
        target.load_state_dict(source.state_dict())


@each_format
def test_a_checkpoint_without_its_scales_is_refused(fmt):
    optimizer = train(adamw(weights([(4, 70)]), fmt), 1)
    checkpoint = optimizer.state_dict()
    lost = fmt.scale_name("exp_avg")
    checkpoint["state"] = {0: {k: v for k, v in checkpoint["state"][0].items() if k != lost}}
    with refused(optimizer, ValueError, "'exp_avg' holds codes whose scales are missing"):
        optimizer.load_state_dict(checkpoint)
