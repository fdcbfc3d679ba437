"""GaLoreAdamW against its equations in f64."""

import inspect
import math
from functools import partial

import pytest
import torch

from fusestep.optim import GaLoreAdamW
from support import checks, matrices
from support.checks import (
    assert_finite,
    assert_identical,
    assert_reports_the_norm,
    assert_resumes,
    reduction_error,
    refused,
    snapshot,
)
from support.galore import assert_leading, assert_orthonormal, check, distances
from support.matrices import step_with, with_spectrum
from support.storage import format_of, formats_of
from support.table import Row
from support.tensors import (
    DTYPES,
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

MATRICES = [(37, 13), (11, 50), (17, 17)]
UNPROJECTED = [(4, 20), (20, 4), (1, 30), (33,), (), (2, 9, 8), (6, 5, 5, 5)]
SETTINGS = {
    "lr": 0.0123457,
    "betas": (0.812347, 0.931579),
    "eps": 1e-3,
    "weight_decay": 0.271828,
    "rank": 4,
    "update_proj_gap": 2,
    "scale": 0.314159,
}


def galore(params, **keywords):
    return GaLoreAdamW(params, **(SETTINGS | keywords))


def bases(optimizer):
    return [optimizer.state[param]["basis"].clone() for param in parameters_of(optimizer)]


def checked_step(optimizer, **settings):
    checks.checked_step(optimizer, Row("GaLoreAdamW", check, settings))


def checked_training(optimizer, steps=4, start=0):
    for step in range(start, start + steps):
        set_gradients(parameters_of(optimizer), step)
        checked_step(optimizer)
    return optimizer


# The equations.


@pytest.mark.standin
def test_recorded_run():
    record = load_data("galore")
    params = [parameter(start) for start in record["params"]]
    matrices.assert_replays(GaLoreAdamW(params, **record["kwargs"]), record)


@pytest.mark.parametrize("shorter_side", [False, True])
@pytest.mark.parametrize("keep_moments", [False, True])
def test_every_shape(shorter_side, keep_moments):
    params = weights([*MATRICES, MATRICES[0], (5, 5), *UNPROJECTED])
    checked_training(galore(params, shorter_side=shorter_side, keep_moments=keep_moments))


@pytest.mark.parametrize("shorter_side", [False, True])
def test_matrices_of_several_chunks(shorter_side):
    params = weights([(1100, 90), (90, 1100), (300, 300)])
    checked_training(galore(params, rank=70, shorter_side=shorter_side), steps=2)


def test_a_flattened_convolution_is_projected():
    conv, flat = weights([(6, 5, 3, 3)]), weights([(6, 45)])
    flat[0].data = conv[0].data.flatten(1).clone()
    optimizers = galore(conv, flatten_from=4), galore(flat)
    for step in range(3):
        grad = gradient((6, 5, 3, 3), step)
        step_with(optimizers[0], grad)
        step_with(optimizers[1], grad.flatten(1))
    (got,), (want,) = map(snapshot, optimizers)
    assert_identical(got | {"weight": got["weight"].flatten(1)}, want)


def test_groups_have_their_own_rank_and_gap():
    a, b, c = weights(MATRICES)
    groups = [{"params": [a], "rank": 1}, {"params": [b], "update_proj_gap": 1}, {"params": [c]}]
    checked_training(galore(groups, update_proj_gap=3), steps=5)


def test_a_refresh_waits_for_steps_that_have_a_gradient():
    optimizer = galore(weights(MATRICES[:2]), update_proj_gap=3)
    params, changes = parameters_of(optimizer), []
    last = torch.zeros(())
    for step in range(8):
        set_gradients(params, step)
        if step in (0, 2, 3):
            params[0].grad = None
        checked_step(optimizer)
        basis = optimizer.state.get(params[0], {}).get("basis", last)
        changes += [] if torch.equal(basis, last) else [step]
        last = basis.clone()
    assert changes == [1, 6]


def test_layouts():
    transposed, sliced, plain = weights([(13, 37), (11, 50), (17, 17)])
    transposed.data = transposed.data.T
    whole = noise((11, 101), 7)
    sliced.data, gaps = whole[:, 1::2], whole[:, ::2].clone()
    params = [transposed, sliced, plain]
    places = [(param.data_ptr(), param.stride()) for param in params]
    optimizer = galore(params)
    for step in range(3):
        transposed.grad = gradient((13, 37), step).T
        sliced.grad = gradient((11, 53), step)[:, 3:]
        plain.grad = gradient((17, 17), step).T
        checked_step(optimizer)
    assert [(param.data_ptr(), param.stride()) for param in params] == places
    assert_identical(whole[:, ::2], gaps)


# The basis.


def columns_of(basis, grad, rank):
    """The basis as columns, and the matrix whose left singular vectors they are."""
    return (exact(basis), grad) if basis.shape[1] == rank else (exact(basis).T, grad.T)


@pytest.mark.parametrize("shorter_side", [False, True])
@pytest.mark.parametrize("decades", [1, 4, 10])
@pytest.mark.parametrize("shape", [(48, 48), (48, 300), (300, 48)], ids=str)
def test_as_accurate_as_a_full_decomposition_in_f32(shape, decades, shorter_side):
    # The least of the 20 values that are wanted is down to 1e-4 of the largest.
    grad = with_spectrum(shape, torch.logspace(0, -decades, 48))
    optimizer = step_with(galore(weights([shape]), rank=20, shorter_side=shorter_side), grad)
    got, grad = columns_of(*bases(optimizer), grad, 20)
    want, plain = (torch.linalg.svd(g, full_matrices=False).U[:, :20] for g in (exact(grad), grad))
    assert_orthonormal(got)
    # Two runs of one accuracy do not err by quite the same amount.
    assert distances(got, want).norm() <= 2 * distances(plain, want).norm()


@pytest.mark.standin
@pytest.mark.parametrize("shorter_side", [False, True])
@pytest.mark.parametrize("values", [[], [1.0], [3.0, 1.0], [1.0] * 8], ids=len)
def test_a_basis_that_is_not_unique_is_repeatable_and_holds_what_it_can(values, shorter_side):
    grads = [with_spectrum(shape, values) for shape in MATRICES]
    optimizer, twin = (
        step_with(galore(weights(MATRICES), shorter_side=shorter_side), *grads) for _ in range(2)
    )
    assert_finite(optimizer)
    assert_identical(snapshot(optimizer), snapshot(twin))
    for basis, grad in zip(bases(optimizer), grads, strict=True):
        columns, grad = columns_of(basis, exact(grad), 4)
        assert_orthonormal(columns)
        held = pytest.approx(math.hypot(*values[:4]), rel=reduction_error(grad.numel()))
        assert (columns.T @ grad).norm().item() == held


@pytest.mark.parametrize("scale", [1e-30, 1e30, 5e37])
def test_the_basis_does_not_depend_on_the_size_of_the_gradient(scale):
    grads = [scale * noise(shape, 9) for shape in MATRICES]
    optimizer = step_with(galore(weights(MATRICES)), *grads)
    for basis, grad in zip(bases(optimizer), grads, strict=True):
        assert_leading(*columns_of(basis, exact(grad), 4))
    step_with(optimizer, *(-grad for grad in grads))
    assert all(param.isfinite().all() for param in parameters_of(optimizer))


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("spoilt_at", [0, 1, 2], ids=["first", "ordinary", "refresh"])
@pytest.mark.parametrize("state_format", ["f32", "dynamic8"])
def test_a_non_finite_gradient_never_spoils_the_basis(value, spoilt_at, state_format):
    params = weights([*MATRICES, MATRICES[0]])
    optimizer = galore(params, state_format=state_format, min_8bit_size=1)
    for step in range(5):
        set_gradients(params, step)
        if step == spoilt_at:
            params[0].grad[3, 4], params[1].grad[5, 6] = value, -value
            params[2].grad.fill_(value)
        checked_step(optimizer)
        assert_finite(optimizer)


# The common keywords.


@pytest.mark.parametrize(
    ("dtype", "keywords", "fmt"),
    [
        ("f32", {"state_format": "dynamic8", "min_8bit_size": 1}, "dynamic8"),
        ("f32", {"state_format": "bf16"}, "bf16"),
        ("f16", {}, "f32"),
        ("bf16", {}, "f32"),
        ("bf16", {"state_format": "bf16", "rounding": "stochastic"}, "bf16"),
        ("bf16", {"master_weights": "f32"}, "f32"),
        ("f32", {"is_paged": True}, "f32"),
    ],
    ids=str,
)
def test_storage(dtype, keywords, fmt):
    params = weights([(90, 77), (77, 90), (300,)], DTYPES[dtype])
    optimizer = checked_training(galore(params, **keywords), steps=3)
    for entry in optimizer.state.values():
        assert formats_of(entry)["exp_avg"] == formats_of(entry)["exp_avg_sq"] == fmt


def test_clipping():
    optimizer = galore(weights([*MATRICES, (70,)]), max_grad_norm=3.0)
    params = parameters_of(optimizer)
    for step in range(3):
        set_gradients(params, step)
        checked_step(optimizer, max_grad_norm=3.0)
        assert_reports_the_norm(optimizer, [param.grad for param in params])


@pytest.fixture
def params():
    return weights([*MATRICES, MATRICES[0], (70,)])


def test_in_backward(params):
    matrices.assert_steps_in_backward(galore, params, steps=3)


@pytest.mark.host_only
@pytest.mark.parametrize("threads", [2, 3])
def test_a_batch_has_the_bits_of_single_tensors(threads):
    torch.set_num_threads(threads)
    matrices.assert_steps_in_backward(galore, weights(matrices.BATCHED), steps=3)


@pytest.mark.standin
def test_loss_scaling(params):
    matrices.assert_follows_a_scaler(galore, params, steps=3)


@pytest.mark.parametrize("saved_at", [0, 1, 2])
@pytest.mark.parametrize("state_format", ["f32", "dynamic8"])
def test_resume(params, state_format, saved_at):
    build = partial(galore, state_format=state_format, min_8bit_size=1)
    assert_resumes(build, params, saved_at)


def test_a_checkpoint_converts_to_8_bits_but_for_the_basis(params):
    saved = train(galore(params[:3]), 1)
    optimizer = galore(twins(params[:3]), state_format="dynamic8", min_8bit_size=1)
    optimizer.load_state_dict(saved.state_dict())
    assert_identical(bases(optimizer), bases(saved))
    assert {format_of(entry["exp_avg"]) for entry in optimizer.state.values()} == {"dynamic8"}
    checked_training(optimizer, steps=2, start=1)


# The interface.


def test_the_signature():
    got = [(p.name, p.default) for p in inspect.signature(GaLoreAdamW).parameters.values()]
    assert got[1:-1] == [
        ("lr", 1e-3),
        ("betas", (0.9, 0.999)),
        ("eps", 1e-8),
        ("weight_decay", 1e-2),
        ("rank", 128),
        ("update_proj_gap", 200),
        ("scale", 0.25),
        ("shorter_side", False),
        ("keep_moments", False),
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rank", 0),
        ("rank", 2.5),
        ("update_proj_gap", 0),
        ("update_proj_gap", 2.5),
        ("scale", -1.0),
        ("betas", (0.9, 1.0)),
    ],
)
def test_bad_values_are_refused_by_name(params, name, value):
    with pytest.raises(ValueError, match=name):
        galore(params, **{name: value})


@pytest.mark.parametrize("change", [{"rank": 5}, {"rank": 20}, {"shorter_side": True}], ids=str)
def test_state_of_another_rank_or_side_is_refused(params, change):
    optimizer = train(galore(params), 1)
    optimizer.param_groups[0].update(change)
    with refused(optimizer, ValueError, "parameter 0 of group 0", "has shape"):
        optimizer.step()
    optimizer.state.clear()
    checked_training(optimizer, steps=1)
