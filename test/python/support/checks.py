"""Comparisons with the references, and bit-for-bit comparisons between optimizers."""

import copy
import math
from collections import ChainMap
from contextlib import contextmanager

import pytest
import torch

from support import references
from support.storage import (
    decode_state,
    decode_window,
    format_of,
    formats_of,
    neighbours,
    pooled_state,
    precise_in,
    stored,
)
from support.tensors import exact, parameters_of, set_gradients, through_a_file, train, twins

# The largest relative error of one f32 rounding.
ROUNDING = 2.0**-24

# The longest rule rounds about this often between the gradient and the update, counting its
# constants. Decoding 8-bit state may cost eight roundings, but is followed by few.
UPDATE_ERROR = 16 * ROUNDING

# The weight is rounded in its decay factor, in the decay and in the final subtraction.
WEIGHT_ERROR = 3 * ROUNDING


def reduction_error(count):
    """What the reductions over `count` elements add to the relative error of an update.

    Rounding errors of either sign make a sum of n like-signed terms err by under sqrt(n) roundings,
    in any order (Higham and Mary, "A new approach to probabilistic rounding error analysis"). An
    update is a product of the roots of at most six sums, and takes twice as many other roundings.
    """
    return UPDATE_ERROR + 3 * math.sqrt(count) * ROUNDING


def arithmetic_error(before, after, relative=UPDATE_ERROR):
    """The bound on what f32 arithmetic adds to a weight in one step, as a norm."""
    return relative * (after - before).norm() + WEIGHT_ERROR * before.norm()


def assert_stores(got, want, fmt, name, allowed, stochastic=False):
    """`got` is as near to `want` as `fmt` permits, to within a norm of `allowed`.

    Only the error beyond the format's own counts. Either side of a tie therefore passes, and the
    bound is as tight for an 8-bit format as for f32. Stochastic rounding may go to either side.
    """
    if stochastic and fmt != "f32":
        excess = (got - got.clamp(*neighbours(want, fmt))).norm()
    else:
        unavoidable = (stored(want, fmt, name) - want).abs()
        excess = ((got - want).abs() - unavoidable).clamp(min=0).norm()
    assert excess <= allowed, f"{name} in {fmt}: error {excess:.3g}, allowed {allowed:.3g}"


def _decode(optimizer, param):
    state = optimizer.state.get(param, {})
    window = {"signs": decode_window(state, param.shape)} if state.get("pushes") else {}
    precise = {name: exact(state[name]) for name in precise_in(state)}
    return decode_state(state, param.shape) | window | precise


def _check_member(optimizer, param, row, before, after, relative):
    (weight, grad, moments, count), (new_weight, new_moments) = before, after
    allowed = arithmetic_error(weight, new_weight, relative)
    assert_stores(exact(param), new_weight, format_of(param), "weight", allowed, row.is_automagic)
    state = optimizer.state[param]
    assert state["step"] == count
    got = _decode(optimizer, param)
    assert got.keys() == new_moments.keys()
    assert_identical(got.get("signs"), new_moments.get("signs"))
    for name, fmt in (formats_of(state) | dict.fromkeys(precise_in(state), "f32")).items():
        want = new_moments[name]
        assert got[name].shape == want.shape
        # The old value counts too, because the new gradient may cancel it.
        size = (want.abs() + abs(moments.get(name, 0.0))).norm()
        if name == "exp_avg_diff":
            # And this gradient may cancel the last.
            size += grad.norm()
        assert_stores(got[name], want, fmt, name, relative * size)


def _predict(optimizer, group, row, clipped):
    """Work out the next step of `group`, and return a function that checks it was taken."""
    settings, factor, relative = dict(row.settings), 1, UPDATE_ERROR
    if (limit := settings.pop("max_grad_norm", None)) is not None:
        factor = references.clip_factor(clipped, limit)
        # Second moments go with the square of the norm, which is one sum.
        relative += math.sqrt(sum(g.numel() for g in clipped)) * ROUNDING

    params = _stepping(group)
    counts = {p: int(optimizer.state.get(p, {}).get("step", 0)) + 1 for p in params}
    if row.has_original or not row.is_elementwise:
        params = [param for param in params if param.numel()]
    starts = {p: exact(optimizer.state.get(p, {}).get("master_weight", p)) for p in params}
    members = [
        (starts[p], factor * exact(p.grad), _decode(optimizer, p), counts[p]) for p in params
    ]

    def check_counts():
        assert [optimizer.state[param]["step"] for param in counts] == list(counts.values())

    def check_matrices():
        check_counts()
        for param, before in zip(params, members, strict=True):
            row.reference(group | settings, param, optimizer.state[param], before, relative)

    if row.is_matrix_rule:
        return check_matrices
    if not row.is_elementwise:
        relative += reduction_error(max((param.numel() for param in params), default=0))
    pooled = pooled_state(group)
    results, new_pooled = references.step_group(row.reference, members, pooled, **settings)

    def check():
        check_counts()
        for param, before, after in zip(params, members, results, strict=True):
            _check_member(optimizer, param, row, before, after, relative)
        if row.is_automagic and (members or pooled):
            assert_pools(group, new_pooled, relative)
        elif row.has_original and members:
            error = row.reference.pooled_error(members, pooled, new_pooled, relative)
            assert pooled_state(group) == pytest.approx(new_pooled, rel=error, abs=0)

    return check


def assert_pools(group, want, relative):
    """Both values are exponentials, so the error in the exponent is their relative error."""
    got = pooled_state(group)
    assert got.keys() == want.keys()
    # A ratio of two sums, at most 1 in size.
    assert got["rate"] == pytest.approx(want["rate"], rel=2 * relative, abs=0)
    if "reference" in want:
        exponent = 1 + abs(math.log(want["reference"]))
        assert got["reference"] == pytest.approx(want["reference"], rel=exponent * relative, abs=0)


def _stepping(group):
    return [param for param in dict.fromkeys(group["params"]) if param.grad is not None]


def checked_step(optimizer, *rows, **step_keywords):
    """Step once, and compare weights and state with the reference's step from the same point.

    Takes one row for all groups, or one for each. Gradients that a rule releases are put back.
    """
    groups = optimizer.param_groups
    if rows[0].spans_groups:
        groups = [ChainMap({"params": parameters_of(optimizer)}, groups[0])]
    pairs = list(zip(groups, rows * len(groups) if len(rows) == 1 else rows, strict=True))
    held = [(param, param.grad, row) for group, row in pairs for param in _stepping(group)]
    assert held, "no parameter has a gradient"
    clipped = [exact(g) for _, g, row in held if row.settings.get("max_grad_norm") is not None]
    checks = [_predict(optimizer, group, row, clipped) for group, row in pairs]
    optimizer.step(**step_keywords)
    for check in checks:
        check()
    for param, grad, row in held:
        assert param.grad is (None if row.is_automagic else grad)
        param.grad = grad


def checked_training(optimizer, *rows, steps=2, start=0):
    for step in range(start, start + steps):
        set_gradients(parameters_of(optimizer), step)
        checked_step(optimizer, *rows)


def assert_trains_like(optimizer, make_peer, steps):
    """A whole run agrees with that of another library's optimizer on f64 copies of the weights."""
    params = parameters_of(optimizer)
    copies = [torch.nn.Parameter(exact(param)) for param in params]
    peer, allowed = make_peer(copies), [0.0] * len(params)
    relative = UPDATE_ERROR + reduction_error(sum(param.numel() for param in params))
    for step in range(steps):
        set_gradients(params, step)
        for param, twin in zip(params, copies, strict=True):
            twin.grad = exact(param.grad)
        starts = [exact(twin) for twin in copies]
        optimizer.step()
        peer.step()
        for index, (param, twin) in enumerate(zip(params, copies, strict=True)):
            allowed[index] += arithmetic_error(starts[index], exact(twin), relative)
            assert (exact(param) - exact(twin)).norm() <= allowed[index], f"step {step}, #{index}"
    return peer


def assert_reports_the_norm(optimizer, gradients):
    want = math.hypot(*(exact(grad).norm() for grad in gradients))
    error = (2 + math.sqrt(sum(grad.numel() for grad in gradients))) * ROUNDING
    assert float(optimizer.grad_norm) == pytest.approx(want, rel=error, abs=0)


def assert_unbiased(went_up, chances):
    """Each row of `went_up` has its chance, and so have all the rows together."""
    counts, expected = went_up.sum(-1).double(), chances * went_up.shape[-1]
    variances = expected * (1 - chances)
    # Bernstein's inequality, for a chance under 1e-6 in each row.
    assert ((counts - expected).abs() <= 10 + 5.5 * variances.sqrt()).all()
    assert (counts - expected).sum().abs() <= 10 + 5.5 * variances.sum().sqrt()


def assert_continue_alike(ours, theirs):
    """Two libraries' optimizers, in f32, agree over the three steps after the third."""
    starts = [exact(param) for param in parameters_of(theirs)]
    pairs = (parameters_of(train(each, 3, start=3)) for each in (ours, theirs))
    for start, got, want in zip(starts, *pairs, strict=True):
        assert (exact(got) - exact(want)).norm() <= arithmetic_error(start, exact(want), 1e-5)


def states(optimizer):
    """A copy of every parameter's state."""
    return [copy.deepcopy(dict(optimizer.state.get(p, {}))) for p in parameters_of(optimizer)]


def snapshot(optimizer):
    """A copy of every weight with its state, and with that of its group."""
    pooled = [
        {name: torch.tensor(value, dtype=torch.float64) for name, value in pooled_state(g).items()}
        for g in optimizer.param_groups
        for _ in g["params"]
    ]
    entries = zip(parameters_of(optimizer), states(optimizer), pooled, strict=True)
    return [{"weight": param.detach().clone(), **own, **shared} for param, own, shared in entries]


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


def assert_finite(optimizer):
    for entry in snapshot(optimizer):
        assert [name for name, tensor in entry.items() if not tensor.isfinite().all()] == []


def assert_resumes(build, params, saved_at):
    """A run that goes through a file after `saved_at` steps has the bits of one that does not."""
    original = train(build(params), saved_at)
    resumed = build(twins(params))
    resumed.load_state_dict(through_a_file(original.state_dict()))
    assert_identical(snapshot(resumed), snapshot(original))
    for optimizer in (original, resumed):
        train(optimizer, 3, start=saved_at)
    assert_identical(snapshot(resumed), snapshot(original))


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
