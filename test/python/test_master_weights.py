"""16-bit weights with an f32 master copy, or with an 8-bit correction."""

import math

import pytest
import torch

import fusestep.optim
from support.checks import assert_identical, assert_same_bits, refused, snapshot, states
from support.storage import formats_of
from support.table import ADAMW, AUTOMAGIC4, GALORE, PLAIN_SGD, all_but
from support.tensors import (
    DEVICE,
    exact,
    noise,
    parameter,
    parameters_of,
    set_gradients,
    train,
    twins,
    weights,
)

KEYS = {"f32": "master_weight", "split": "master_correction"}

sixteen_bits = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
both_kinds = pytest.mark.parametrize("kind", KEYS)


class Adder:
    """Adds f32 values to a weight, by plain gradient descent."""

    def __init__(self, start, dtype, kind, **keywords):
        self.param = parameter(start, dtype)
        self.param.grad_dtype = None
        self.optimizer = fusestep.optim.SGD([self.param], lr=1.0, master_weights=kind, **keywords)

    def add(self, values):
        """Returns the visible weight."""
        self.param.grad = -torch.as_tensor(values).to(DEVICE, torch.float32).expand_as(self.param)
        self.optimizer.step()
        return exact(self.param)

    def drain(self):
        """The whole value, found by taking away what is visible until nothing is left."""
        total = torch.zeros_like(exact(self.param))
        for _ in range(4):
            total += (visible := exact(self.param))
            self.add(-visible)
        return total


def ulp(values, dtype):
    info = torch.finfo(dtype)
    return 2 ** values.abs().clamp(min=info.smallest_normal).log2().floor() * info.eps


def assert_steps_as_an_f32_weight(row, dtype):
    narrow = weights(dtype=dtype)
    wide = [parameter(param) for param in narrow]
    mastered, plain = row.build(narrow, master_weights="f32"), row.build(wide)
    for step in range(4):
        set_gradients(narrow, step)
        for param, twin in zip(narrow, wide, strict=True):
            twin.grad = param.grad.float()
        mastered.step()
        plain.step()
    want = [
        entry | {"master_weight": entry["weight"], "weight": entry["weight"].to(dtype)}
        for entry in snapshot(plain)
    ]
    assert_identical(snapshot(mastered), want)


# A library adds GaLore's product to an f32 weight in place, and rounds in its own way.
@pytest.mark.rules(all_but(GALORE))
def test_every_rule_moves_an_f32_master_as_it_would_an_f32_weight(rule):
    assert_steps_as_an_f32_weight(rule, torch.bfloat16)


@pytest.mark.standin
@sixteen_bits
def test_an_f32_master_beside_8_bit_state(dtype):
    assert_steps_as_an_f32_weight(ADAMW.using(state_format="dynamic8", min_8bit_size=1), dtype)


@pytest.mark.standin
@sixteen_bits
def test_a_correction_keeps_8_more_bits(dtype):
    # From where the correction itself is too small for f16, up to near the largest value.
    exponents = (-30, 100) if dtype == torch.bfloat16 else (-5, 15)
    sizes = 2 ** torch.linspace(*exponents, 20_001)
    edges = 2.0 ** torch.arange(-4, 4)[:, None] * (1 + torch.arange(-600, 600) * 2.0**-18)
    values = torch.cat([sizes * noise(sizes.shape, 0).cpu().sign(), edges.flatten()]).double()
    adder = Adder(torch.zeros(values.shape), dtype, "split")
    visible = adder.add(values)
    whole = adder.drain()
    step = ulp(values, dtype) / 256
    # The 8 bits cannot reach both of the points halfway to the neighbouring weights.
    is_near_a_tie = (values - visible).abs() > 127.5 * step
    assert ((whole - values).abs() <= torch.where(is_near_a_tie, step, step / 2)).all()
    # The visible weight is nearest to the whole.
    assert ((visible - whole).abs() <= (whole.to(dtype).double() - whole).abs()).all()


@pytest.mark.standin
@sixteen_bits
@both_kinds
def test_steps_too_small_for_the_weight_add_up(dtype, kind):
    eps = torch.finfo(dtype).eps
    # Upwards, downwards through a power of two, and in both signs.
    start, step = (
        torch.tensor([1.0, 1 + eps, -1.0, -1 - eps]),
        eps / 16 * torch.tensor([1, -1, -1, 1]),
    )
    adder = Adder(start, dtype, kind)
    for count in range(1, 50):
        want = (start + count * step).double()
        assert ((adder.add(step) - want).abs() <= ulp(want, dtype) / 2).all()
    assert_identical(adder.drain(), want)


@pytest.mark.standin
@sixteen_bits
@both_kinds
def test_a_step_of_zero_changes_no_weight(dtype, kind):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    values = values[values.isfinite()]
    adder = Adder(values, dtype, kind)
    for _ in range(2):
        assert_identical(adder.add(0.0), values.double())


@pytest.mark.standin
@sixteen_bits
@both_kinds
def test_the_visible_weight_overflows_and_underflows_as_a_cast_does(dtype, kind):
    info = torch.finfo(dtype)
    least, gap = info.smallest_normal * info.eps, ulp(torch.tensor(info.max).double(), dtype).item()
    sizes = [share * least for share in (0.01, 0.4, 0.6, 1.4, 7.6)]
    sizes += [info.max + share * gap for share in (-0.4, 0.4, 0.6)]
    values = torch.tensor([*sizes, torch.finfo(torch.float32).max, math.inf, math.nan])
    values = torch.cat([values, -values])
    adder = Adder(torch.zeros(values.shape), dtype, kind)
    want = values.to(dtype).double()
    torch.testing.assert_close(adder.add(values), want, rtol=0, atol=0, equal_nan=True)
    finite = want.isfinite()
    assert_identical(adder.add(0.0)[finite], want[finite])


@pytest.mark.standin
@sixteen_bits
@pytest.mark.parametrize("how", ["in place", "new data"])
@both_kinds
def test_weights_overwritten_between_steps_win(dtype, kind, how):
    adder = Adder(torch.zeros(600), dtype, kind)
    visible = adder.add(noise((600,), 0))
    wanted = visible.clone()
    wanted[::3], wanted[1::3] = 0, (3 * visible[1::3]).to(dtype).double()
    if how == "in place":
        adder.param.data.copy_(wanted)
    else:
        adder.param.data = wanted.to(DEVICE, dtype)
    assert_identical(adder.add(0.0), wanted)


def test_they_win_in_every_rule(rule):
    optimizer = train(rule.build(weights(dtype=torch.bfloat16), master_weights="f32"), 2)
    for param in parameters_of(optimizer):
        param.data.fill_(64.0)
    # The masters are near 0.1. Schedule-free AdamW goes only part of the way back there.
    assert all(param.min() > 8 for param in parameters_of(train(optimizer, 1, start=2)))


@sixteen_bits
def test_no_correction_left_behind_moves_an_overwritten_weight(dtype):
    info = torch.finfo(dtype)
    sizes = torch.tensor(
        [0, info.smallest_normal * info.eps, info.smallest_normal, 1, 1.5, info.max]
    )
    values = torch.cat([sizes, -sizes])[:, None].expand(-1, 256).double()
    adder = Adder(torch.ones(values.shape), dtype, "split")
    adder.add(0.0)
    adder.optimizer.state[adder.param]["master_correction"].copy_(torch.arange(256))
    adder.param.data.copy_(values)
    assert_identical(adder.add(0.0), values)


@pytest.mark.standin
def test_overwriting_some_weights_keeps_the_master_of_the_others():
    values = noise((600,), 0)
    adder = Adder(torch.zeros(600), torch.bfloat16, "f32")
    adder.add(values)
    adder.param.data[::2] = values[::2] = 0.5
    assert_identical(adder.drain(), exact(values))


@both_kinds
def test_the_visible_weight_is_nearest_under_stochastic_rounding_too(kind):
    adder = Adder(torch.ones(4096), torch.bfloat16, kind, rounding="stochastic")
    assert (adder.add(0.4 * 2.0**-7) == 1).all()


@pytest.mark.standin
def test_a_correction_rounded_stochastically_is_unbiased():
    count, step = 2**14, 2.0**-15
    adder = Adder(torch.ones(count), torch.bfloat16, "split", rounding="stochastic")
    adder.add(step / 4)
    moves = (adder.drain() - 1) / step
    assert moves.unique().tolist() == [0, 1]
    assert moves.mean() == pytest.approx(1 / 4, abs=5 * math.sqrt(3 / 16 / count))


@sixteen_bits
@pytest.mark.parametrize(("kind", "stored"), [("f32", torch.float32), ("split", torch.uint8)])
def test_what_is_stored(dtype, kind, stored):
    [param] = weights([(9, 31)], dtype)
    state = train(ADAMW.build([param], master_weights=kind), 1).state[param]
    assert state.keys() == {"step", "exp_avg", "exp_avg_sq", KEYS[kind]}
    assert (state[KEYS[kind]].dtype, state[KEYS[kind]].shape) == (stored, param.shape)
    assert set(formats_of(state).values()) == {"f32"}


@both_kinds
def test_an_f32_weight_needs_no_master(kind):
    mastered = train(ADAMW.build(weights(), master_weights=kind), 2)
    assert_same_bits(mastered, train(ADAMW.build(weights()), 2))


@both_kinds
@pytest.mark.parametrize("row", [ADAMW, PLAIN_SGD, AUTOMAGIC4], ids=str)
def test_strides_and_resuming_change_no_bit(row, kind):
    row = row.using(master_weights=kind)
    params = weights(dtype=torch.bfloat16)
    params[0].data = params[0].data.T.contiguous().T
    saved = train(row.build(params), 2)
    resumed = row.build(twins(parameters_of(saved)))
    resumed.load_state_dict(saved.state_dict())
    assert_identical(states(resumed), states(saved))
    want = train(row.build(weights(dtype=torch.bfloat16)), 4)
    assert_identical(snapshot(train(resumed, 2, start=2)), snapshot(want))


@both_kinds
@pytest.mark.parametrize("later", [None, "f32", "split"])
def test_the_kind_may_change_between_steps(kind, later):
    adder = Adder(torch.ones(70), torch.bfloat16, None)
    adder.add(0.5)
    adder.optimizer.param_groups[0]["master_weights"] = kind
    adder.add(0.25 + 2.0**-10)
    adder.optimizer.param_groups[0]["master_weights"] = later
    assert (adder.add(0.125) == 1.875).all()
    assert adder.optimizer.state[adder.param].keys() - {"step"} == {KEYS.get(later)} - {None}


@both_kinds
def test_a_truncated_master_is_refused(kind):
    optimizer = train(ADAMW.build(weights(dtype=torch.bfloat16), master_weights=kind), 1)
    checkpoint = optimizer.state_dict()
    entry = checkpoint["state"][1]
    checkpoint["state"][1] = entry | {KEYS[kind]: entry[KEYS[kind]][:-1]}
    with refused(optimizer, ValueError, "parameter 1 of group 0", KEYS[kind]):
        optimizer.load_state_dict(checkpoint)
