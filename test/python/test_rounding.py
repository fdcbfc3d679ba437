"""Stochastic rounding of weights and of state.

Seeds are fixed, so a test that passes always does. Each bound is one that ideal random bits would
break less than once in a thousand choices of seed.
"""

import math

import pytest
import torch

import fusestep.optim
from support import dynamic8
from support.checks import assert_identical, assert_same_bits, assert_unbiased, snapshot
from support.devices import UNDER_TEST
from support.dynamic8 import BLOCK, SIGNED_ZERO
from support.storage import decode_state, neighbours
from support.table import ADAMW
from support.tensors import DEVICE, DTYPES, exact, parameter, parameters_of, train, twins, weights

pytestmark = pytest.mark.standin

STOCHASTIC = {"rounding": "stochastic", "seed": 1234}

# The stand-in is slow for each element. The bounds follow the number of draws.
DRAWS, BLOCKS = (2**10, 1) if UNDER_TEST == "standin" else (2**13, 16)

sixteen_bits = pytest.mark.parametrize("fmt", ["bf16", "f16"])


def aimed_at(values, dtype):
    """A weight of zeros that a step of 1 against its f32 gradient takes exactly to `values`."""
    param = parameter(torch.zeros(values.shape), dtype)
    param.grad_dtype = None
    param.grad = -values.to(DEVICE, torch.float32)
    return param


def as_weight(values, fmt, **keywords):
    param = aimed_at(values, DTYPES[fmt])
    fusestep.optim.SGD([param], lr=1.0, **(STOCHASTIC | keywords)).step()
    return exact(param)


def moments_after(gradient, fmt):
    """With betas of zero, Adam's moments are the gradient and its square."""
    param = aimed_at(-gradient, torch.float32)
    optimizer = fusestep.optim.AdamW(
        [param], betas=(0.0, 0.0), state_format=fmt, min_8bit_size=1, **STOCHASTIC
    )
    optimizer.step()
    return optimizer.state[param]


def as_state(values, fmt):
    return exact(moments_after(values, fmt)["exp_avg"])


both_places = pytest.mark.parametrize("rounded", [as_weight, as_state])


@sixteen_bits
@both_places
def test_a_value_goes_up_with_the_chance_that_makes_the_mean_right(rounded, fmt):
    info = torch.finfo(DTYPES[fmt])
    least = info.smallest_normal * info.eps
    # The lower ends of gaps: round zero, among subnormals, at each side of a binade, and the last.
    lows = [0, 5 * least, info.smallest_normal - least, info.smallest_normal, 1 - info.eps / 2]
    lows = torch.tensor([*lows, 1, 1000, info.max * (1 - info.eps / 2)]).to(DTYPES[fmt])
    gaps = lows.nextafter(torch.full_like(lows, math.inf)).double() - lows.double()
    chances = torch.tensor([1 / 128, 0.25, 0.5, 0.8125, 127 / 128], dtype=torch.float64)
    sizes = (lows.double()[:, None] + gaps[:, None] * chances).flatten()
    for sign in (1, -1):
        got = sign * rounded(sign * sizes[:, None].expand(-1, DRAWS).contiguous(), fmt)
        below, above = (side[:, None] for side in neighbours(sizes, fmt))
        assert ((got == below) | (got == above)).all()
        assert_unbiased(got == above, chances.repeat(len(lows)))


@sixteen_bits
def test_the_last_bits_of_an_f32_count_too(fmt):
    eps, chances = torch.finfo(DTYPES[fmt]).eps, torch.tensor([2.0**-12, 1 - 2.0**-12]).double()
    got = as_weight((1 + eps * chances)[:, None].expand(-1, 2**19).contiguous(), fmt)
    assert_unbiased(got > 1, chances)


@sixteen_bits
@both_places
def test_a_value_that_fits_never_moves(rounded, fmt):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(DTYPES[fmt]).double()
    values = values[values.isfinite()].repeat(2)
    assert_identical(rounded(values, fmt), values)


@sixteen_bits
@both_places
def test_beyond_the_largest_value_it_rounds_as_nearest_does(rounded, fmt):
    info = torch.finfo(DTYPES[fmt])
    gap = 2.0 ** math.floor(math.log2(info.max)) * info.eps
    sizes = [info.max + share * gap for share in (0.01, 0.49, 0.5, 0.99)]
    sizes = torch.tensor([*sizes, torch.finfo(torch.float32).max, math.inf, math.nan])
    # A NaN whose payload is all ones, or all in the dropped bits, must not carry or be cut off.
    odd_nans = torch.tensor([0x7FFFFFFF, 0x7F800001], dtype=torch.int32).view(torch.float32)
    values = torch.cat([sizes, -sizes, odd_nans]).repeat(500)
    want = values.to(DTYPES[fmt]).double()
    torch.testing.assert_close(rounded(values, fmt), want, rtol=0, atol=0, equal_nan=True)


def coins(rounded, low):
    """Plus or minus 1 for each value that was halfway between `low` and the next."""
    return torch.where(exact(rounded).flatten() > low, 1.0, -1.0).double()


def assert_independent(*sequences):
    """No sequence of fair coins correlates with any shift of another, or of itself."""
    count = len(sequences[0])
    spectra = [torch.fft.rfft(sequence) for sequence in sequences]
    for first, spectrum in enumerate(spectra):
        for second, other in enumerate(spectra[: first + 1]):
            sums = torch.fft.irfft(spectrum * other.conj(), count)
            # Shifts by none and by half of a sequence against itself count each pair twice.
            if first == second:
                sums[0], sums[count // 2] = 0, sums[count // 2] / math.sqrt(2)
            # A chance under 1e-10 for each of some millions of sums.
            assert sums.abs().max() <= 6.5 * math.sqrt(count), f"sequences {second} and {first}"


def test_neighbours_steps_parameters_and_seeds_draw_independently():
    # Several chunks. Fresh weights are assigned, so that every step rounds the same values.
    halfway, sequences = torch.full((2**17,), 1 + 2.0**-8), []
    for seed, steps in [(0, 2), (1, 1), (2**32, 1)]:
        params = [aimed_at(halfway, torch.bfloat16) for _ in range(3 if seed == 0 else 1)]
        groups = [{"params": part} for part in (params[:2], params[2:]) if part]
        optimizer = fusestep.optim.SGD(groups, lr=1.0, rounding="stochastic", seed=seed)
        for _ in range(steps):
            optimizer.step()
            sequences += [coins(param, 1) for param in params]
            for param in params:
                param.data.zero_()
    assert_independent(*sequences)


def test_a_weight_and_each_of_its_states_draw_independently():
    # The weight falls halfway to its neighbour; the gradient is halfway, and its square nearly so.
    grad = 1 + 2.0**-8
    param = aimed_at(torch.full((2**15,), -grad), torch.bfloat16)
    keywords = {"betas": (0.0, 0.0), "eps": 0.0, "weight_decay": 0.0, "state_format": "bf16"}
    optimizer = fusestep.optim.AdamW([param], lr=grad, amsgrad=True, **keywords, **STOCHASTIC)
    optimizer.step()
    with_gradient = [coins(-param, 1), coins(optimizer.state[param]["exp_avg"], 1)]
    assert_independent(*with_gradient)

    param.grad.fill_(math.sqrt(4 * grad))
    optimizer.step()
    squares = [coins(optimizer.state[param][name], 4) for name in ("exp_avg_sq", "max_exp_avg_sq")]
    assert_independent(*with_gradient, *squares)


def narrow_adamw(params, **keywords):
    formats = {"exp_avg": "dynamic8", "exp_avg_sq": "bf16"}
    return ADAMW.build(params, state_format=formats, min_8bit_size=1, **keywords)


@pytest.mark.parametrize("keywords", [STOCHASTIC, {"rounding": "stochastic"}], ids=["1234", "none"])
def test_torchs_generator_neither_matters_nor_advances(keywords):
    runs = []
    for torch_seed in (1, 2):
        before = torch.manual_seed(torch_seed).get_state()
        runs.append(train(narrow_adamw(weights(dtype=torch.bfloat16), **keywords), 2))
        assert_identical(torch.get_rng_state(), before)
    assert_same_bits(*runs)


def test_threads_strides_and_resuming_change_no_bit():
    shapes = [(263, 257), (5,)]
    torch.set_num_threads(1)
    want = train(narrow_adamw(weights(shapes, torch.bfloat16), **STOCHASTIC), 3)

    params = weights(shapes, torch.bfloat16)
    params[0].data = params[0].data.T.contiguous().T
    torch.set_num_threads(2)
    saved = train(narrow_adamw(params, **STOCHASTIC), 1)
    resumed = narrow_adamw(twins(parameters_of(saved)), **STOCHASTIC)
    resumed.load_state_dict(saved.state_dict())
    torch.set_num_threads(7)
    assert_identical(snapshot(train(resumed, 2, start=1)), snapshot(want))


def test_the_bits_go_with_an_element_not_with_its_place_in_memory():
    halfway = torch.full((37, 19), 1 + 2.0**-8)
    param = aimed_at(halfway, torch.bfloat16)
    param.data, param.grad = param.data.T.contiguous().T, param.grad.T.contiguous().T
    fusestep.optim.SGD([param], lr=1.0, **STOCHASTIC).step()
    assert_identical(exact(param), as_weight(halfway, "bf16"))


def test_f32_weights_and_state_are_not_touched():
    stochastic = train(ADAMW.build(weights(), **STOCHASTIC), 3)
    assert_same_bits(stochastic, train(ADAMW.build(weights()), 3))


def test_a_slow_average_does_not_stall_in_bf16():
    steps, beta2 = 200, 0.999
    param = parameter(torch.zeros(4096))
    optimizer = fusestep.optim.AdamW([param], betas=(0.0, 0.0), state_format="bf16", **STOCHASTIC)
    param.grad = torch.ones_like(param)
    optimizer.step()
    optimizer.param_groups[0]["betas"] = (0.0, beta2)
    param.grad.zero_()
    for _ in range(steps):
        optimizer.step()
    # Rounded to nearest it would stay at 1. A rounding errs by at most half of 2^-8 on average.
    deviation = 2.0**-9 * math.sqrt(steps / param.numel())
    got = exact(optimizer.state[param]["exp_avg_sq"]).mean()
    assert got == pytest.approx(beta2**steps, abs=5 * deviation)


def eight_bit(ratios, signed, scale=1.0):
    """Codes for many copies of each ratio, in blocks led by `scale`, with a row for each ratio."""
    values = ratios[:, None, None].repeat(1, BLOCKS, BLOCK)
    values[..., 0] = 1
    values = scale * values
    name = "exp_avg" if signed else "exp_avg_sq"
    state = moments_after(values if signed else values.sqrt(), "dynamic8")
    assert (exact(state[f"{name}_absmax"]) == scale).all()
    assert (state[name][..., 0] == 255).all()
    return state[name][..., 1:].flatten(1).cpu().long()


@pytest.mark.parametrize(("signed", "scale"), [(True, 1.0), (True, -0.25), (False, 4.0)])
@pytest.mark.parametrize("chance", [0.1, 0.7])
def test_8_bit_state_is_unbiased_in_every_gap_of_its_table(signed, scale, chance):
    # The gaps between decades are uneven. The lowest of the unsigned table has a rule of its own.
    lower = torch.arange(0 if signed else 1, 255)
    table = dynamic8.table(signed)
    codes = eight_bit(table[lower].lerp(table[lower + 1], chance), signed, scale)
    went_up = codes == lower[:, None] + 1
    assert (went_up | (codes == lower[:, None])).all()
    assert_unbiased(went_up, torch.full(lower.shape, chance, dtype=torch.float64))


@pytest.mark.parametrize("signed", [True, False])
def test_8_bit_values_in_the_table_stay(signed):
    codes = eight_bit(dynamic8.table(signed), signed)
    moved = codes != torch.arange(256)[:, None]
    assert not moved[[SIGNED_ZERO if signed else 0, 255]].any()
    # A kernel's table may be 4 ulp off, and the value as much again, in a gap of at least 1/256.
    assert moved.sum() <= moved.numel() * 8 * 2.0**-23 * 256


def test_8_bit_state_below_the_lowest_code_takes_it():
    assert (eight_bit(torch.tensor([-0.995, -0.9999], dtype=torch.float64), True) == 0).all()


def test_8_bit_unsigned_state_never_becomes_zero():
    assert (eight_bit(torch.tensor([1e-7, 1e-12, 1e-30], dtype=torch.float64), False) == 1).all()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_8_bit_state_stores_a_non_finite_value_as_zero(bad):
    values = torch.full((16, BLOCK), 0.5)
    values[:, ::2] = values[-1] = bad
    want = values.nan_to_num(0, 0, 0).double()
    got = decode_state(moments_after(values, "dynamic8"))
    assert_identical(got, {"exp_avg": want, "exp_avg_sq": want**2})
