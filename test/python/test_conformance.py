"""Every row of the table, for every weight type and state format."""

import functools

import pytest

from support import references
from support.checks import (
    UPDATE_ERROR,
    arithmetic_error,
    assert_same_bits,
    checked_training,
    reduction_error,
)
from support.devices import UNDER_TEST, without_standin
from support.originals import Original
from support.storage import (
    ALL_FORMATS,
    FORMATS,
    MIN_8BIT_SIZE,
    format_of,
    formats_of,
    precise_in,
    stored,
)
from support.table import ADAMW, ELEMENTWISE, ROWS
from support.tensors import DTYPES, exact, gradient, train, twins, weights

pytestmark = pytest.mark.each_rule

# One tensor just large enough for 8-bit state, with a short last block, and one just too small.
SHAPES = [(67, 63), (4001,)]

# Past the end of the table's schedules.
STEPS = 7

# Two runs round a value differently only if f32 error carries it over a tie. In the finest format,
# f16, that befalls about one value in 2^11, and moves it by sqrt(12) times the typical rounding
# error. The runs thus part by under a tenth of what rounding does in all. Twice that is allowed,
# because so few values are involved.
TIE_SHARE = 0.2


def formats_for(row, dtype):
    """A format is wrapped round any rule alike, so the later ones meet only the main rows."""
    if row.fixed_format:
        return [None]
    meets_all = row == ADAMW or (row in ELEMENTWISE and dtype == "bf16")
    if UNDER_TEST == "standin":
        # It takes seconds to compile a kernel.
        meets_all = row == ADAMW and dtype != "f16"
    return [None, *(ALL_FORMATS if meets_all else FORMATS)]


def cells(rows):
    return [
        pytest.param(row, dtype, fmt, id=f"{row}-{dtype}-{fmt or 'default'}")
        for row in rows
        for dtype in DTYPES
        for fmt in formats_for(row, dtype)
    ]


def build(row, dtype, fmt, place=list):
    params = place(weights(SHAPES, DTYPES[dtype]))
    return params, (row.using(state_format=fmt) if fmt else row).build(params)


def expected_format(row, param, fmt):
    fmt = fmt or row.default_format(format_of(param))
    return "f32" if fmt not in DTYPES and param.numel() < MIN_8BIT_SIZE else fmt


@functools.lru_cache(maxsize=8)
def follow(reference, number, dtype, weight_format, state_formats):
    """Where `reference` takes weights in these formats, and the bounds on f32 error on the way."""
    row, ends = ROWS[number], list(map(exact, weights(SHAPES, DTYPES[dtype])))
    states, errors, pooled = [{}] * len(ends), [0.0] * len(ends), {}
    for step in range(STEPS):
        grads = [exact(gradient(p.shape, step, i).to(DTYPES[dtype])) for i, p in enumerate(ends)]
        members = [(*member, step + 1) for member in zip(ends, grads, states, strict=True)]
        results, pooled = references.step_group(reference, members, pooled, **row.settings)
        for index, (moved, state) in enumerate(results):
            relative = UPDATE_ERROR if row.is_elementwise else reduction_error(moved.numel())
            errors[index] += arithmetic_error(ends[index], moved, relative)
            ends[index] = stored(moved, weight_format)
            states[index] = {
                name: stored(x, "f32" if name in precise_in(state) else state_formats[index], name)
                for name, x in state.items()
            }
    return ends, errors


def assert_follows(reference, row, dtype, fmt):
    params, optimizer = build(row, dtype, fmt)
    train(optimizer, STEPS)
    run = functools.partial(follow, reference, ROWS.index(row), dtype)
    wants, f32_errors = run(dtype, tuple(expected_format(row, param, fmt) for param in params))
    in_f32, _ = run("f32", ("f32",) * len(params))
    for param, want, error, wide in zip(params, wants, f32_errors, in_f32, strict=True):
        assert (exact(param) - want).norm() <= error + TIE_SHARE * (want - wide).norm()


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
@pytest.mark.parametrize(("row", "dtype", "fmt"), cells(row for row in ROWS if row.is_elementwise))
def test_whole_run_has_the_bits_of_the_cpu_target(row, dtype, fmt):
    _, on_gpu = build(row, dtype, fmt)
    train(on_gpu, STEPS)
    with without_standin():
        _, on_host = build(row, dtype, fmt, lambda params: twins(params, None))
        train(on_host, STEPS)
    assert_same_bits(on_gpu, on_host)


@pytest.mark.parametrize(("row", "dtype", "fmt"), cells(ROWS))
def test_whole_run_follows_the_reference(row, dtype, fmt):
    assert_follows(row.reference, row, dtype, fmt)


@pytest.mark.parametrize(
    ("row", "dtype", "fmt"), cells(row for row in ROWS if row.torch_class and not row.has_original)
)
def test_whole_run_follows_torch(row, dtype, fmt):
    assert_follows(Original("torch.optim", row.class_name), row, dtype, fmt)
