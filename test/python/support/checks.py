"""Comparisons with the references, and bit-for-bit comparisons between optimizers."""

import copy
from contextlib import contextmanager

import pytest
import torch

from support.storage import decode_state, format_of, formats_of, stored
from support.tensors import exact, parameters_of, set_gradients

# The largest relative error of one f32 rounding.
ROUNDING = 2.0**-24

# The longest rule rounds about this often between the gradient and the update, counting its
# constants. Decoding 8-bit state may cost eight roundings, but is followed by few.
UPDATE_ERROR = 16 * ROUNDING

# The weight is rounded in its decay factor, in the decay and in the final subtraction.
WEIGHT_ERROR = 3 * ROUNDING


def arithmetic_error(before, after):
    """The bound on what f32 arithmetic adds to a weight in one step, as a norm."""
    return UPDATE_ERROR * (after - before).norm() + WEIGHT_ERROR * before.norm()


def assert_stores(got, want, fmt, name, allowed):
    """`got` is as near to `want` as `fmt` permits, to within a norm of `allowed`.

    Only the error beyond the format's own counts. Either side of a tie therefore passes, and the
    bound is as tight for an 8-bit format as for f32.
    """
    unavoidable = (stored(want, fmt, name) - want).abs()
    excess = ((got - want).abs() - unavoidable).clamp(min=0).norm()
    assert excess <= allowed, f"{name} in {fmt}: error {excess:.3g}, allowed {allowed:.3g}"


def _predict(optimizer, param, reference, settings):
    """Work out the next step of `param`, and return a function that checks it was taken."""
    state = optimizer.state.get(param, {})
    weight, moments, count = exact(param), decode_state(state), int(state.get("step", 0)) + 1
    new_weight, new_moments = reference(weight, exact(param.grad), moments, count, **settings)

    def check():
        allowed = arithmetic_error(weight, new_weight)
        assert_stores(exact(param), new_weight, format_of(param), "weight", allowed)
        state = optimizer.state[param]
        assert state["step"] == count
        got, formats = decode_state(state), formats_of(state)
        assert got.keys() == new_moments.keys()
        for name, want in new_moments.items():
            assert got[name].shape == param.shape
            # The old value counts too, because the new gradient may cancel it.
            size = (want.abs() + abs(moments.get(name, 0.0))).norm()
            assert_stores(got[name], want, formats[name], name, UPDATE_ERROR * size)

    return check


def checked_step(optimizer, *rows, **step_keywords):
    """Step once, and compare weights and state with the reference's step from the same point.

    Takes one row for all groups, or one for each.
    """
    groups = optimizer.param_groups
    checks = [
        _predict(optimizer, param, row.reference, row.settings)
        for group, row in zip(groups, rows * len(groups) if len(rows) == 1 else rows, strict=True)
        for param in group["params"]
        if param.grad is not None
    ]
    assert checks, "no parameter has a gradient"
    optimizer.step(**step_keywords)
    for check in checks:
        check()


def checked_training(optimizer, *rows, steps=2, start=0):
    for step in range(start, start + steps):
        set_gradients(parameters_of(optimizer), step)
        checked_step(optimizer, *rows)


def states(optimizer):
    """A copy of every parameter's state."""
    return [copy.deepcopy(dict(optimizer.state.get(p, {}))) for p in parameters_of(optimizer)]


def snapshot(optimizer):
    """A copy of every weight and its state."""
    return [
        {"weight": param.detach().clone(), **state}
        for param, state in zip(parameters_of(optimizer), states(optimizer), strict=True)
    ]


def assert_identical(got, want):
    """Equal values, shapes and types, in tensors or in lists and dicts of them."""
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def _bits(tensor):
    as_integer = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.cpu().view(as_integer[tensor.element_size()])


def assert_same_bits(optimizer, other):
    """The same weights and state down to the sign of a zero, on whichever devices."""
    got, want = (
        [
            {f"{name} in {t.dtype}": _bits(t) for name, t in entry.items()}
            for entry in snapshot(each)
        ]
        for each in (optimizer, other)
    )
    assert_identical(got, want)


def group_settings(optimizer):
    return [
        copy.deepcopy({key: value for key, value in group.items() if key != "params"})
        for group in optimizer.param_groups
    ]


@contextmanager
def refused(optimizer, error, *phrases):
    """Expect `error`, with each regular expression in its message, and nothing written."""
    tensors, settings = snapshot(optimizer), group_settings(optimizer)
    with pytest.raises(error) as caught:
        yield
    for phrase in phrases:
        caught.match(phrase)
    assert_identical(snapshot(optimizer), tensors)
    assert group_settings(optimizer) == settings
