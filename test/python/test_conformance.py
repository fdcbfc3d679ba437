"""Every row of the table, for every weight type and state format."""

import pytest
import torch

from support.checks import arithmetic_error, assert_same_bits, checked_training
from support.devices import without_standin
from support.storage import FORMATS, MIN_8BIT_SIZE, format_of, formats_of, stored
from support.table import ROWS
from support.tensors import DTYPES, exact, gradient, train, twins, weights

# One tensor just large enough for 8-bit state, with a short last block, and one just too small.
SHAPES = [(67, 63), (4001,)]

# Past the end of the table's schedules.
STEPS = 7

# Two runs round a value differently only if f32 error carries it over a tie. In the finest format,
# f16, that befalls about one value in 2^11, and moves it by sqrt(12) times the typical rounding
# error. The runs thus part by under a tenth of what rounding does in all. Twice that is allowed,
# because so few values are involved.
TIE_SHARE = 0.2


def cells(rows):
    return [
        pytest.param(row, dtype, fmt, id=f"{row}-{dtype}-{fmt or 'default'}")
        for row in rows
        for dtype in DTYPES
        for fmt in ([None] if row.fixed_format else [None, *FORMATS])
    ]


def build(row, dtype, fmt, place=list):
    params = place(weights(SHAPES, DTYPES[dtype]))
    return params, (row.using(state_format=fmt) if fmt else row).build(params)


def expected_format(row, param, fmt):
    fmt = fmt or row.default_format(format_of(param))
    return "f32" if fmt == "dynamic8" and param.numel() < MIN_8BIT_SIZE else fmt


def reference_rule(row):
    return lambda *operands: row.reference(*operands, **row.settings)


def torch_rule(row):
    """torch's own class in f64, in the form of a reference."""

    def rule(p, g, state, t):
        param = p.clone()
        param.grad = g
        optimizer = row.torch_class([param], **row.settings)
        if state:
            optimizer.state[param] = state | {"step": torch.tensor(t - 1.0)}
        optimizer.step()
        return param.detach(), {k: v for k, v in optimizer.state[param].items() if k != "step"}

    return rule


def follow(rule, start, gradients, weight_format, state_format):
    """Where `rule` takes a weight in these formats, and the bound on f32 error along the way."""
    weight, state, error = exact(start), {}, 0.0
    for t, grad in enumerate(gradients, start=1):
        moved, state = rule(weight, exact(grad), state, t)
        error += arithmetic_error(weight, moved)
        weight = stored(moved, weight_format)
        state = {name: stored(value, state_format, name) for name, value in state.items()}
    return weight, error


def assert_follows(rule, row, dtype, fmt):
    params, optimizer = build(row, dtype, fmt)
    starts = [exact(param) for param in params]
    train(optimizer, STEPS)
    for index, (param, start) in enumerate(zip(params, starts, strict=True)):
        gradients = [gradient(param.shape, step, index).to(param.dtype) for step in range(STEPS)]
        want, f32_error = follow(rule, start, gradients, dtype, expected_format(row, param, fmt))
        in_f32, _ = follow(rule, start, gradients, "f32", "f32")
        travelled = (want - start).norm()
        tolerance = (f32_error + TIE_SHARE * (want - in_f32).norm()) / travelled
        assert (exact(param) - want).norm() / travelled <= tolerance


@pytest.mark.standin
@pytest.mark.parametrize(("row", "dtype", "fmt"), cells(ROWS))
def test_each_step_is_the_reference_correctly_rounded(row, dtype, fmt):
    params, optimizer = build(row, dtype, fmt)
    checked_training(optimizer, row, steps=STEPS)
    for param in params:
        assert param.dtype == DTYPES[dtype]
        formats = formats_of(optimizer.state[param])
        assert formats == dict.fromkeys(formats, expected_format(row, param, fmt))


@pytest.mark.gpu
@pytest.mark.standin
@pytest.mark.parametrize(("row", "dtype", "fmt"), cells(ROWS))
def test_whole_run_has_the_bits_of_the_cpu_target(row, dtype, fmt):
    _, on_gpu = build(row, dtype, fmt)
    train(on_gpu, STEPS)
    with without_standin():
        _, on_host = build(row, dtype, fmt, lambda params: twins(params, None))
        train(on_host, STEPS)
    assert_same_bits(on_gpu, on_host)


@pytest.mark.parametrize(("row", "dtype", "fmt"), cells(ROWS))
def test_whole_run_follows_the_reference(row, dtype, fmt):
    assert_follows(reference_rule(row), row, dtype, fmt)


@pytest.mark.parametrize(("row", "dtype", "fmt"), cells(row for row in ROWS if row.torch_class))
def test_whole_run_follows_torch(row, dtype, fmt):
    assert_follows(torch_rule(row), row, dtype, fmt)
