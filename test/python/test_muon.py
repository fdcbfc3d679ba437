"""Muon and MuonWithAdamW, against their equations in f64 and against torch's Muon."""

import inspect
import math
from functools import partial

import pytest
import torch

from fusestep.optim import Muon, MuonWithAdamW
from support import checks, matrices
from support.checks import (
    UPDATE_ERROR,
    arithmetic_error,
    assert_finite,
    assert_identical,
    assert_reports_the_norm,
    assert_resumes,
    refused,
    snapshot,
)
from support.matrices import step_with, with_spectrum
from support.muon import check, newton_schulz
from support.storage import format_of, formats_of
from support.table import Row
from support.tensors import (
    DTYPES,
    DUPLICATORS,
    exact,
    gradient,
    load_data,
    noise,
    parameter,
    parameters_of,
    set_gradients,
    train,
    twins,
    weights,
)

needs_torchs = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch's Muon")

# Tall, wide and square matrices each have their own kernels, so tests of many variants take fewer.
MATRICES = [(37, 13), (11, 50), (17, 17)]
ODD_SHAPES = [(1, 40), (40, 1), (1, 1), (3, 9, 20), (2, 20, 9), (6, 5, 3, 3), (40, 2, 1, 3)]
SETTINGS = {"lr": 0.0123457, "momentum": 0.812347, "ns_dtype": "float32"}


def muon(params, **keywords):
    return Muon(params, **(SETTINGS | {"weight_decay": 0.271828} | keywords))


def moonlight(params, **keywords):
    return MuonWithAdamW(
        muon_params=[param for param in params if param.ndim > 1],
        adamw_params=[param for param in params if param.ndim < 2],
        **(SETTINGS | {"wd": 0.271828, "adamw_eps": 1e-3} | keywords),
    )


@pytest.fixture(params=[muon, moonlight], ids=["Muon", "MuonWithAdamW"])
def build(request):
    return request.param


def checked_step(optimizer, **settings):
    checks.checked_step(optimizer, Row("Muon", check, settings))


def checked_training(optimizer, steps=3, start=0):
    for step in range(start, start + steps):
        set_gradients(parameters_of(optimizer), step)
        checked_step(optimizer)
    return optimizer


# The equations.


@pytest.mark.standin
@pytest.mark.parametrize("name", ["muon_with_adamw_f32", "muon_with_adamw_bf16"])
def test_recorded_run(name):
    record = load_data(name)
    params = [parameter(start) for start in record["params"]]
    lists = {k: [params[i] for i in record["kwargs"][k]] for k in ("muon_params", "adamw_params")}
    matrices.assert_replays(MuonWithAdamW(**record["kwargs"] | lists), record)


def test_every_shape(build):
    checked_training(build(weights(MATRICES + ODD_SHAPES)))


def test_matrices_of_several_chunks_and_of_one_shape(build):
    checked_training(build(weights([(70, 1100), (1100, 70), (70, 1100), (2, 65, 600)])), steps=2)


@pytest.mark.standin
def test_groups_of_one_shape_keep_their_own_coefficients():
    params = weights([(8, 24)] * 4)
    cubic = {"ns_coefficients": (1.5, -0.5, 0.0)}
    checked_training(muon([{"params": params[:2]}, {"params": params[2:]} | cubic]))


OPTIONS = [
    {},
    {"nesterov": False},
    {"ns_steps": 0},
    {"ns_steps": 1},
    {"ns_steps": 2},
    {"ns_steps": 6},
    {"momentum": 0.0},
    {"lr": torch.tensor(0.03)},
]
TORCH_OPTIONS = [
    {"adjust_lr_fn": "original"},
    {"adjust_lr_fn": "match_rms_adamw"},
    {"adjust_lr_fn": "spectral_unclamped"},
    {"ns_coefficients": (1.5, -0.5, 0.0)},
    {"ns_coefficients": (1.875, -1.25, 0.375)},
    {"eps": 300.0},
    {"weight_decay": 3.0},
]


@pytest.mark.parametrize("options", OPTIONS[1:] + TORCH_OPTIONS, ids=str)
def test_options_of_muon(options):
    checked_training(muon(weights(MATRICES[:2]), **options))


@pytest.mark.parametrize(
    "options", [*OPTIONS[:4], {"adamw_betas": (0.5, 0.7), "adamw_eps": 0.5, "wd": 3.0}], ids=str
)
def test_options_of_muon_with_adamw(options):
    checked_training(moonlight(weights([MATRICES[0], (70,), ()]), **options))


@pytest.mark.parametrize("flatten_from", [0, 3, 5])
def test_flatten_from_chooses_between_one_matrix_and_a_stack(build, flatten_from):
    shapes = [(9, 4), (6, 5, 7), (6, 5, 3, 4), (4, 2, 3, 2, 3)]
    checked_training(build(weights(shapes), flatten_from=flatten_from))


def test_settings_may_change_between_steps(build):
    optimizer = checked_training(build(weights(MATRICES)), steps=1)
    optimizer.param_groups[0].update(lr=0.05, momentum=0.5, ns_steps=2)
    checked_training(optimizer, steps=1, start=1)


@pytest.mark.standin
def test_layouts(build):
    conv, transposed, sliced, plain = weights([(6, 5, 3, 3), (13, 37), (11, 50), (3, 9, 20)])
    conv.data = conv.data.contiguous(memory_format=torch.channels_last)
    transposed.data = transposed.data.T
    whole = noise((11, 101), 7)
    sliced.data, gaps = whole[:, 1::2], whole[:, ::2].clone()
    params = [conv, transposed, sliced, plain]
    places = [(param.data_ptr(), param.stride()) for param in params]
    optimizer = build(params)
    for step in range(2):
        conv.grad = gradient(conv.shape, step).contiguous(memory_format=torch.channels_last)
        transposed.grad = gradient(transposed.shape, step)
        sliced.grad = gradient((50, 11), step).T
        plain.grad = gradient((9, 20), step).expand(3, 9, 20)
        checked_step(optimizer)
    assert [(param.data_ptr(), param.stride()) for param in params] == places
    assert_identical(whole[:, ::2], gaps)


def test_empty_tensors_are_passed_over(build):
    params = weights([(0, 5), (5, 0), (0, 3, 4), (7, 9)])
    control = train(build([*weights([(1, 1)] * 3), *twins(params[3:])]), 2)
    assert_identical(snapshot(train(build(params), 2))[3], snapshot(control)[3])


# Accuracy.

SPECTRA = {
    "flat": torch.ones(48),
    "1e2": torch.logspace(0, -2, 48),
    "1e4": torch.logspace(0, -4, 48),
    "1e7": torch.logspace(0, -7, 48),
    "spike": torch.cat([torch.ones(1), torch.full((47,), 1e-2)]),
    "rank-5": torch.ones(5),
}

# Two runs of one accuracy do not err by quite the same amount. In f32 the order of each sum
# matters too, which depends on the library.
CHANCE = {"bfloat16": 1.25, "float32": 2}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("ns_dtype", CHANCE)
@pytest.mark.parametrize("shape", [(48, 48), (48, 100), (48, 400), (400, 48)], ids=str)
def test_as_accurate_as_the_plain_form_in_the_same_type(shape, ns_dtype, spectrum):
    grad = torch.stack([with_spectrum(shape, SPECTRA[spectrum], 2 * seed) for seed in range(4)])
    param = parameter(torch.zeros_like(grad))
    step_with(muon([param], lr=1, momentum=0, ns_dtype=ns_dtype), grad)
    got = -exact(param) / math.sqrt(max(1, shape[0] / shape[1]))

    want, plain = (
        exact(newton_schulz((x / torch.linalg.matrix_norm(x, keepdim=True)).to(dtype)))
        for x, dtype in [(exact(grad), torch.float64), (grad, getattr(torch, ns_dtype))]
    )
    assert (got - want).norm() <= CHANCE[ns_dtype] * (plain - want).norm()


# Torch's Muon.


@needs_torchs
def test_the_signature_is_torchs():
    got, want = (
        [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]
        for cls in (Muon, torch.optim.Muon)
    )
    assert got[: len(want)] == want


def assert_keeps_up(optimizer, peer, start=0):
    """Both sides iterate in bf16, so they agree as closely as a recorded run in that type must."""
    tolerance = load_data("muon_with_adamw_bf16")["tolerance"]
    origins = [exact(param) for param in parameters_of(peer)]
    for each in (optimizer, peer):
        train(each, 4, start)
    pairs = zip(parameters_of(optimizer), parameters_of(peer), origins, strict=True)
    for param, twin, origin in pairs:
        assert (exact(param) - exact(twin)).norm() <= tolerance * (exact(twin) - origin).norm()
        got, want = optimizer.state[param]["momentum_buffer"], peer.state[twin]["momentum_buffer"]
        assert (got - want).norm() <= 4 * UPDATE_ERROR * want.norm()


@needs_torchs
@pytest.mark.parametrize(
    "options", [pytest.param({}, marks=pytest.mark.standin), *OPTIONS[1:], *TORCH_OPTIONS], ids=str
)
def test_trains_like_torchs(options):
    assert_keeps_up(*(cls(weights(MATRICES[:2]), **options) for cls in (Muon, torch.optim.Muon)))


@needs_torchs
def test_a_checkpoint_of_torchs_loads():
    settings = {"lr": 0.02, "momentum": 0.7, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}
    peer = train(torch.optim.Muon(weights(MATRICES), **settings), 2)
    optimizer = Muon(twins(parameters_of(peer)))
    optimizer.load_state_dict(peer.state_dict())
    assert optimizer.param_groups[0].items() >= settings.items()
    assert_keeps_up(optimizer, peer, start=2)


# Awkward gradients.


@pytest.mark.standin
@pytest.mark.parametrize("ns_dtype", CHANCE)
def test_a_zero_gradient_only_decays(build, ns_dtype):
    optimizer = build(weights([*MATRICES, (1, 9)]), ns_dtype=ns_dtype)
    params = parameters_of(optimizer)
    starts = [exact(param) for param in params]
    step_with(optimizer, *map(torch.zeros_like, params))
    for param, start in zip(params, starts, strict=True):
        want = start * (1 - 0.0123457 * 0.271828)
        assert (exact(param) - want).norm() <= arithmetic_error(start, want)


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e15])
def test_small_and_large_gradients(build, scale):
    optimizer = build(weights(MATRICES))
    for param in parameters_of(optimizer):
        param.grad = scale * noise(param.shape, 9)
    checked_step(optimizer)


@pytest.mark.parametrize("ns_dtype", CHANCE)
@pytest.mark.parametrize("size", [1e25, torch.finfo(torch.float32).max])
def test_gradients_whose_norm_overflows_leave_everything_finite(build, ns_dtype, size):
    optimizer = build(weights(MATRICES), ns_dtype=ns_dtype)
    for sign in (1, 1, 1, -1):
        step_with(optimizer, *(sign * size * noise(shape, 9).sign() for shape in MATRICES))
        assert_finite(optimizer)


@pytest.mark.parametrize("ns_steps", [pytest.param(5, marks=pytest.mark.standin), 12])
@pytest.mark.parametrize("ns_dtype", CHANCE)
def test_a_gradient_of_low_rank_gives_a_bounded_step(ns_dtype, ns_steps):
    shapes = [(32, 300), (300, 32), (32, 32), (32, 300)]
    params = [parameter(torch.zeros(shape)) for shape in shapes]
    grads = [*(with_spectrum(shape, [1.0, 1e-3]) for shape in shapes[:3]), torch.ones(shapes[3])]
    step_with(muon(params, lr=1, ns_dtype=ns_dtype, ns_steps=ns_steps), *grads)
    for param, (m, n) in zip(params, shapes, strict=True):
        # Above this fixed point of the polynomial, a singular value would grow without end.
        assert 0 < torch.linalg.matrix_norm(exact(param), 2) < 1.264 * math.sqrt(max(1, m / n))


@pytest.mark.standin
def test_non_finite_values_count_as_zero(build):
    optimizer = train(build(weights([*MATRICES, (2, 5, 6)])), 1)
    params = parameters_of(optimizer)
    set_gradients(params, 1)
    params[0].grad[3, 4], params[1].grad[0, :2], params[3].grad[1] = math.nan, math.inf, -math.inf
    params[2].grad.fill_(math.nan)
    checked_step(optimizer)
    assert params[2].grad.isnan().all()


# The common keywords.


@pytest.mark.parametrize(
    ("dtype", "keywords", "fmt"),
    [
        ("f32", {"state_format": "dynamic8", "min_8bit_size": 1}, "dynamic8"),
        ("f32", {"state_format": "bf16"}, "bf16"),
        ("f16", {}, "f32"),
        ("bf16", {"state_format": "f32"}, "f32"),
        ("bf16", {"state_format": "bf16", "rounding": "stochastic"}, "bf16"),
        ("bf16", {"master_weights": "f32"}, "f32"),
        ("f32", {"is_paged": True}, "f32"),
    ],
    ids=str,
)
def test_storage(build, dtype, keywords, fmt):
    shapes = [(11, 50), (3, 9, 20), (6, 5, 3, 3)] + [(300,)] * (build is moonlight)
    optimizer = checked_training(build(weights(shapes, DTYPES[dtype]), ns_steps=1, **keywords))
    assert {f for entry in optimizer.state.values() for f in formats_of(entry).values()} == {fmt}


def test_bf16_weights_get_bf16_momentum_only_under_torchs_name(build):
    (param,) = weights([(5, 6)], torch.bfloat16)
    buffer = checked_training(build([param]), steps=2).state[param]["momentum_buffer"]
    assert format_of(buffer) == ("bf16" if build is muon else "f32")


def test_split_master_weights_follow_f32_ones(build):
    starts = weights(MATRICES[:1], torch.bfloat16)
    split, full = (build(twins(starts), master_weights=kind) for kind in ("split", "f32"))
    for optimizer in (split, full):
        optimizer.param_groups[0]["lr"] = 1e-4
        train(optimizer, 1)
    assert_identical(parameters_of(split), parameters_of(full))
    assert all(entry["master_correction"].any() for entry in split.state.values())


def test_clipping(build):
    optimizer = build(weights(MATRICES[:2] + [(70,)] * (build is moonlight)), max_grad_norm=3.0)
    params = parameters_of(optimizer)
    for step in range(2):
        set_gradients(params, step)
        checked_step(optimizer, max_grad_norm=3.0)
        assert_reports_the_norm(optimizer, [param.grad for param in params])


@pytest.fixture
def params(build):
    return weights([(37, 13), (40, 9), (37, 13), (2, 20, 9)] + [(70,)] * (build is moonlight))


def test_in_backward(build, params):
    matrices.assert_steps_in_backward(build, params, steps=2)


@pytest.mark.host_only
@pytest.mark.parametrize("threads", [2, 3])
def test_a_batch_has_the_bits_of_single_tensors(threads):
    torch.set_num_threads(threads)
    matrices.assert_steps_in_backward(muon, weights(matrices.BATCHED), steps=2)


def test_loss_scaling(build, params):
    matrices.assert_follows_a_scaler(build, params, steps=2)


@pytest.mark.parametrize("saved_at", [0, 2])
@pytest.mark.parametrize("state_format", ["f32", "dynamic8"])
def test_resume(build, params, state_format, saved_at):
    keywords = {"ns_dtype": "bfloat16", "state_format": state_format, "min_8bit_size": 1}
    assert_resumes(partial(build, **keywords), params, saved_at)


def test_copies_are_independent(build, params):
    optimizer = train(build(params), 1)
    copies = [duplicate(optimizer) for duplicate in DUPLICATORS]
    want = snapshot(train(optimizer, 1, start=1))
    assert_identical([snapshot(train(each, 1, start=1)) for each in copies], [want, want])


def test_a_weight_without_a_gradient_is_left_alone(build, params):
    optimizer = train(build(params), 1)
    before = snapshot(optimizer)
    params[0].grad = None
    optimizer.step()
    assert_identical(snapshot(optimizer)[0], before[0])
    assert not torch.equal(params[2], before[2]["weight"])


# The interface.


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lr", -1.0),
        ("momentum", -0.1),
        ("ns_steps", -1),
        ("ns_steps", 100),
        ("ns_steps", 2.5),
        ("ns_dtype", "float16"),
        ("flatten_from", -1),
    ],
)
def test_bad_values_are_refused_by_name(build, name, value):
    with pytest.raises(ValueError, match=name):
        build(weights(MATRICES), **{name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("adjust_lr_fn", "other"), ("ns_coefficients", (1, 2)), ("eps", -1.0)]
)
def test_bad_values_of_torchs_keywords(name, value):
    with pytest.raises(ValueError, match=name):
        muon(weights(MATRICES), **{name: value})


def test_vectors_are_refused():
    matrix, bias = weights([(3, 4), (4,)])
    with pytest.raises(ValueError, match=r"parameter 'bias' has shape \(4,\)"):
        Muon([("weight", matrix), ("bias", bias)])
    with pytest.raises(ValueError, match=r"parameter 1 of group 0 has shape \(4,\)"):
        MuonWithAdamW(muon_params=[matrix, bias])
    optimizer = Muon([matrix])
    with refused(optimizer, ValueError, "parameter 0 of group 1", "two axes"):
        optimizer.add_param_group({"params": [bias]})


def test_both_lists_take_groups():
    a, b, c, d, e = weights([(9, 5), (5, 9), (6, 7), (8,), (4, 4)])
    given = [{"params": [a], "lr": 0.05}, {"params": [b], "wd": 0.0, "nesterov": False}]
    optimizer = MuonWithAdamW(
        muon_params=given, adamw_params=iter([{"params": [c, d], "wd": 2.0}]), **SETTINGS
    )
    optimizer.add_param_group({"params": [e], "use_muon": True})
    got = [(g["use_muon"], g["lr"], g["wd"]) for g in checked_training(optimizer).param_groups]
    lr = SETTINGS["lr"]
    assert got == [(True, 0.05, 0.1), (True, lr, 0.0), (False, lr, 2.0), (True, lr, 0.1)]
    assert given[0].keys() == {"params", "lr"}


def test_lists_and_groups_that_make_no_sense():
    matrix, other = weights([(3, 4), (3, 4)])
    with pytest.raises(ValueError, match="no parameters in muon_params or adamw_params"):
        MuonWithAdamW([matrix])
    with pytest.raises(TypeError, match="muon_params must hold"):
        MuonWithAdamW(muon_params=matrix)
    with pytest.raises(ValueError, match="more than one parameter group"):
        MuonWithAdamW(muon_params=[matrix], adamw_params=[matrix])
    with pytest.raises(ValueError, match="adamw_params has use_muon=True"):
        MuonWithAdamW(adamw_params=[{"params": [matrix], "use_muon": True}])
    optimizer = MuonWithAdamW(muon_params=[matrix])
    with refused(optimizer, ValueError, "needs use_muon"):
        optimizer.add_param_group({"params": [other]})
    with refused(optimizer, ValueError, "'weight_decay'.*'wd'"):
        optimizer.add_param_group({"params": [other], "use_muon": True, "weight_decay": 0.0})


def test_a_checkpoint_cannot_move_weights_to_the_other_list():
    saved = train(MuonWithAdamW(adamw_params=weights(MATRICES)), 1).state_dict()
    optimizer = MuonWithAdamW(muon_params=weights(MATRICES))
    with refused(optimizer, ValueError, "'momentum_buffer' is missing"):
        optimizer.load_state_dict(saved)
