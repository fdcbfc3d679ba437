"""GaLoreAdamW against its equations in f64.

Singular vectors are fixed only up to sign, and are sensitive where their values are close. So each
basis is checked by itself, and the rest of the step is worked out from the basis that was stored.
"""

import inspect
import math
from functools import partial

import pytest
import torch

from fusestep.optim import GaLoreAdamW
from support import matrices
from support.checks import (
    ROUNDING,
    UPDATE_ERROR,
    arithmetic_error,
    assert_identical,
    assert_stores,
    reduction_error,
    refused,
    snapshot,
)
from support.matrices import assert_finite, step_with, with_spectrum
from support.storage import decode_state, format_of, formats_of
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


def assert_orthonormal(columns):
    size, rank = columns.shape
    error = columns.T @ columns - torch.eye(rank, dtype=torch.float64)
    assert error.abs().max() <= reduction_error(size)


def distances(columns, want):
    """Of each column from that of `want`, or from its negative."""
    columns, want = exact(columns), want[:, : columns.shape[1]]
    return torch.minimum((columns - want).norm(dim=0), (columns + want).norm(dim=0))


def assert_leading(columns, grad):
    """A small change of a matrix turns a singular vector by that change over its value's gap."""
    assert_orthonormal(columns)
    want, values, _ = torch.linalg.svd(grad, full_matrices=False)
    below = values[:-1] - values[1:]
    gaps = torch.minimum(below, torch.cat([values[:1], below[:-1]]))[: columns.shape[1]]
    assert (distances(columns, want) * gaps).max() <= reduction_error(grad.numel()) * values[0]


def check_weight(group, param, entry, before, relative):
    start, grad, old, count = before
    new, (b1, b2), rank = decode_state(entry), group["betas"], group["rank"]
    rate, up, noise_in = group["lr"], lambda u, basis: u, 0
    basis = torch.ones(())
    assert entry["step"] == count
    if param.ndim == 2 and min(param.shape) > rank:
        m, n = param.shape
        left = (m >= n) != group["shorter_side"]
        basis, rate = new.pop("basis"), rate * group["scale"]
        assert (basis.shape, format_of(entry["basis"])) == ((m, rank) if left else (rank, n), "f32")
        due = (count - 1) % group["update_proj_gap"] == 0
        if due and grad.isfinite().all():
            assert_leading(*((basis, grad) if left else (basis.T, grad.T)))
        else:
            assert_identical(basis, old.get("basis", torch.zeros_like(basis)))
        if due and not group["keep_moments"]:
            old = {}

        def down(g, basis):
            return basis.T @ g if left else g @ basis.T

        def up(u, basis):
            return basis @ u if left else u @ basis

        noise_in = (relative + reduction_error(max(m, n))) * down(grad.abs(), basis.abs())
        grad, noise_in = down(grad, basis).nan_to_num(0, 0, 0), noise_in.nan_to_num(0, 0, 0)

    first = b1 * old.get("exp_avg", 0) + (1 - b1) * grad
    second = b2 * old.get("exp_avg_sq", 0) + (1 - b2) * grad**2
    c1, c2 = 1 - b1**count, 1 - b2**count
    divisor = (second / c2).sqrt() + group["eps"]
    u = first / c1 / divisor
    # The projection's error, times the largest slope of each result.
    errors = {"exp_avg": (1 - b1) * noise_in, "exp_avg_sq": 2 * (1 - b2) * grad.abs() * noise_in}
    slope = ((1 - b1) / c1 + u.abs() * math.sqrt((1 - b2) / c2)) / divisor
    error = up(slope * noise_in + reduction_error(rank) * u.abs(), basis.abs()).norm()

    stochastic, got = group["rounding"] == "stochastic", entry.get("master_weight", param)
    want = start * (1 - group["lr"] * group["weight_decay"]) - rate * up(u, basis)
    allowed = rate * error + arithmetic_error(start, want, relative)
    assert_stores(exact(got), want, format_of(got), f"{param.shape}", allowed, stochastic)
    assert new.keys() == errors.keys()
    for name, want in [("exp_avg", first), ("exp_avg_sq", second)]:
        assert new[name].shape == want.shape
        allowed = (errors[name] + relative * (want.abs() + abs(old.get(name, 0)))).norm()
        assert_stores(new[name], want, format_of(entry[name]), name, allowed, stochastic)


def checked_step(optimizer, clip=1.0):
    members = []
    for group in optimizer.param_groups:
        for param in (param for param in group["params"] if param.grad is not None):
            entry = optimizer.state.get(param, {})
            start, count = exact(entry.get("master_weight", param)), int(entry.get("step", 0)) + 1
            before = start, clip * exact(param.grad), decode_state(entry), count
            members.append((group, param, before))
    assert members
    optimizer.step()
    relative = UPDATE_ERROR if clip == 1 else reduction_error(sum(m[1].numel() for m in members))
    for group, param, before in members:
        check_weight(group, param, optimizer.state[param], before, relative)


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
        grads = torch.cat([exact(param.grad).flatten() for param in params])
        checked_step(optimizer, clip=3.0 / (grads.norm().item() + 1e-6))
        error = math.sqrt(len(grads)) * ROUNDING
        assert optimizer.grad_norm.item() == pytest.approx(grads.norm().item(), rel=error)


@pytest.fixture
def params():
    return weights([*MATRICES, MATRICES[0], (70,)])


def test_in_backward(params):
    matrices.assert_steps_in_backward(galore, params, steps=3)


@pytest.mark.standin
def test_loss_scaling(params):
    matrices.assert_follows_a_scaler(galore, params, steps=3)


@pytest.mark.parametrize("saved_at", [0, 1, 2])
@pytest.mark.parametrize("state_format", ["f32", "dynamic8"])
def test_resume(params, state_format, saved_at):
    build = partial(galore, state_format=state_format, min_8bit_size=1)
    matrices.assert_resumes(build, params, saved_at, steps=4)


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
