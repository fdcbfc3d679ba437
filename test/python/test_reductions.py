"""Small specs that try to break the planner, against plain tensor code.

Weights and gradients are small integers. Sums are then exact in any order, so results must be
equal, and one element counted twice or not at all shows however large the tensor.
"""

import math

import pytest
import torch

import fusestep
from support import references
from support.checks import ROUNDING, UPDATE_ERROR, assert_identical, assert_stores
from support.devices import UNDER_TEST
from support.storage import decode_state
from support.tensors import DEVICE, exact, parameter

pytestmark = pytest.mark.standin

SMALL = [
    (),
    (5,),
    (1, 1),
    (7, 33),
    (33, 7),
    (1, 40),
    (40, 1),
    (6, 5, 3, 3),
    (9, 4, 1, 1),
    (3, 2, 17),
]
# Each is more than a chunk of 2^16 elements.
LARGE = [(70_001,), (9, 8201), (8201, 9), (2, 263, 257), (90, 89, 3, 3)]
if UNDER_TEST == "standin":
    # It is slow for each element, and a GPU's pieces of work are smaller.
    LARGE = [(20_001,), (2, 8201), (2101, 9), (2, 131, 67), (40, 39, 3, 3)]

AXES = {"row": (2,), "column": (1,), "matrix": (1, 2), "tensor": (0, 1, 2)}


def as_matrices(tensor):
    tensor = torch.atleast_2d(exact(tensor))
    return tensor.reshape(-1, *tensor.shape[-2:])


def total(x, extent):
    assert x.abs().sum(AXES[extent]).max() <= 2**24, "this sum may not be exact in f32"
    return x.sum(AXES[extent], keepdim=True)


def most(x, extent):
    return x.amax(AXES[extent], keepdim=True)


def least(x, extent):
    return x.amin(AXES[extent], keepdim=True)


def mean(x, extent):
    return x.mean(AXES[extent], keepdim=True)


def integers(shape, seed, limit=3):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-limit, limit + 1, shape, generator=generator).to(DEVICE, torch.float32)


def integer_weights(shapes):
    return [parameter(integers(shape, index)) for index, shape in enumerate(shapes)]


def set_integer_gradients(params, step, limit=3):
    for index, param in enumerate(params):
        param.grad = integers(param.shape, 100 * (step + 1) + index, limit)


@pytest.fixture
def load(tmp_path):
    def load(body):
        path = tmp_path / "probe.mlir"
        path.write_text(f"optim.rule @probe(%p: param, %g: grad, %t: step) {{{body}}}\n")
        return fusestep.load(path)

    return load


@pytest.fixture
def check(load):
    """Runs a spec beside a function of (p, g, **state) that returns the next `p` and state."""

    def check(body, oracle, steps=2, limit=3, error=0.0):
        params = integer_weights(SMALL + LARGE)
        optimizer = load(body)(params)
        wanted = [{"p": as_matrices(param)} for param in params]
        for step in range(steps):
            set_integer_gradients(params, step, limit)
            optimizer.step()
            for param, want in zip(params, wanted, strict=True):
                want.update(oracle(g=as_matrices(param.grad), **want))
                got = {"p": param, **optimizer.state[param]}
                for name, value in want.items():
                    torch.testing.assert_close(
                        exact(got[name]).flatten(),
                        value.flatten(),
                        rtol=0,
                        atol=error,
                        msg=lambda text, at=(name, param.shape, step): f"{at}: {text}",
                    )

    return check


def test_state_and_sums_at_every_extent(check):
    def oracle(p, g, r=0, c=0, m=0, w=0):
        r, c = r + total(g, "row"), c + total(g, "column")
        m, w = m + total(g, "matrix"), w + total(g, "tensor")
        return {"p": p + r + 2 * c + 3 * m + 5 * w, "r": r, "c": c, "m": m, "w": w}

    check(
        """
        %r = optim.state "r" : row
        %c = optim.state "c" : column
        %m = optim.state "m" : matrix
        %w = optim.state "w" : tensor
        %r1 = optim.let %r + sum(%g over row)
        %c1 = optim.let %c + sum(%g over column)
        %m1 = optim.let %m + sum(%g over matrix)
        %w1 = optim.let %w + sum(%g over tensor)
        optim.update %r = %r1, %c = %c1, %m = %m1, %w = %w1,
                     %p = %p + %r1 + 2 * %c1 + 3 * %m1 + 5 * %w1
        """,
        oracle,
    )


def test_max_and_min_of_values_that_lie_all_on_one_side_of_zero(check):
    # A lane beyond the end, or a total that starts at zero, would win.
    def oracle(p, g):
        low, high = g - 200_000, g + 200_000
        return {
            "p": (most(low, "row") + 2 * most(low, "column") + 3 * most(low, "matrix"))
            + (5 * most(low, "tensor") + 7 * least(high, "row") + least(high, "column"))
            + (2 * least(high, "matrix") + 4 * least(high, "tensor") + g)
        }

    check(
        """
        %low = optim.let %g - 200000
        %high = optim.let %g + 200000
        optim.update %p = max(%low over row) + 2 * max(%low over column) + 3 * max(%low over matrix)
          + 5 * max(%low over tensor) + 7 * min(%high over row) + min(%high over column)
          + 2 * min(%high over matrix) + 4 * min(%high over tensor) + %g
        """,
        oracle,
        limit=100_000,
    )


def test_each_unit_of_a_coarser_value_counts_once(check):
    def oracle(p, g):
        r, c, m = most(g, "row") + 1, least(g, "column") - 1, most(g, "matrix") + 2
        return {
            "p": g
            + (total(r, "matrix") + 2 * total(r, "tensor") + 3 * total(c, "matrix"))
            + (5 * total(c, "tensor") + 7 * total(m, "tensor"))
            + (11 * least(r, "matrix") + 13 * most(c, "tensor"))
        }

    check(
        """
        %r = optim.let max(%g over row) + 1
        %c = optim.let min(%g over column) - 1
        %m = optim.let max(%g over matrix) + 2
        optim.update %p = %g + sum(%r over matrix) + 2 * sum(%r over tensor)
          + 3 * sum(%c over matrix) + 5 * sum(%c over tensor) + 7 * sum(%m over tensor)
          + 11 * min(%r over matrix) + 13 * max(%c over tensor)
        """,
        oracle,
    )


def test_means_and_sizes(check):
    def oracle(p, g, n=0):
        _, rows, columns = g.shape
        means = mean(g, "row") + 2 * mean(g, "column") - mean(g, "matrix") + mean(g, "tensor")
        nested = mean(most(g, "row"), "matrix") + mean(least(g, "column"), "tensor")
        sizes = columns + 2 * rows + 3 * rows * columns + 5 * g.numel()
        return {"p": means + nested, "n": torch.tensor(float(sizes)).double()}

    check(
        """
        %n = optim.state "n" : tensor
        optim.update %n = size(row) + 2 * size(column) + 3 * size(matrix) + 5 * size(tensor),
          %p = mean(%g over row) + 2 * mean(%g over column) - mean(%g over matrix)
            + mean(%g over tensor) + mean(max(%g over row) over matrix)
            + mean(min(%g over column) over tensor)
        """,
        oracle,
        # Six means, rounded twice and added, which come to 21 at most.
        error=7 * 21 * ROUNDING,
    )


def test_a_chain_in_which_each_reduction_needs_the_last(check):
    def oracle(p, g):
        a = g - (total(g, "row") > 0).double()
        b = a + (total(a, "column") > 0)
        c = b * (1 + (total(b, "row") < 0))
        d = c - (total(c, "matrix") > 5).double()
        return {"p": d + total(d, "tensor") + total(d, "column")}

    check(
        """
        %a = optim.let %g - select(sum(%g over row) > 0, 1, 0)
        %b = optim.let %a + select(sum(%a over column) > 0, 1, 0)
        %c = optim.let %b * select(sum(%b over row) < 0, 2, 1)
        %d = optim.let %c - select(sum(%c over matrix) > 5, 1, 0)
        optim.update %p = %d + sum(%d over tensor) + sum(%d over column)
        """,
        oracle,
    )


MARGINS = """
    %r = optim.let min(max(sum(%g over row), -2), 3)
    %c = optim.let min(max(sum(%g over column), -3), 2)
"""


def margins(g):
    return total(g, "row").clamp(-2, 3), total(g, "column").clamp(-3, 2)


def test_sums_of_products_of_row_and_column_values(check):
    # These can be regrouped by column, to share the sweep that finds the margins.
    def oracle(p, g, k=0):
        r, c = margins(g)
        m = most(r, "matrix")
        return {
            "p": g + total(g * r * c * m, "tensor") + 2 * total(r * c, "matrix"),
            "k": total(g * g * r, "column"),
        }

    check(
        f"""{MARGINS}
        %k = optim.state "k" : column
        optim.update %k = sum(%g * %g * %r over column),
          %p = %g + sum(%g * %r * %c * max(%r over matrix) over tensor)
            + 2 * sum(%r * %c over matrix)
        """,
        oracle,
    )


def test_reductions_that_only_resemble_such_products(check):
    def oracle(p, g):
        r, c = margins(g)
        return {
            "p": (g + total(g * r.maximum(c), "tensor") + 2 * total((g * r * c).abs(), "tensor"))
            + (3 * most(g * r * c, "tensor") + total((g * c + r) * (g * r), "tensor"))
            + total(g * r * c, "row")
        }

    check(
        f"""{MARGINS}
        optim.update %p = %g + sum(%g * max(%r, %c) over tensor)
          + 2 * sum(abs(%g * %r * %c) over tensor) + 3 * max(%g * %r * %c over tensor)
          + sum((%g * %c + %r) * (%g * %r) over tensor) + sum(%g * %r * %c over row)
        """,
        oracle,
    )


def test_old_values_are_still_there_after_a_reduction_of_the_new(check):
    def oracle(p, g, e=0, r=0, c=0, w=0):
        e1, r1, c1 = e + g, r + total(g, "row"), c + most(g, "column")
        w1 = w + total(e1, "tensor") + most(r1, "tensor") + least(c1, "tensor")
        return {"p": e + 2 * r + 3 * c + 5 * w + w1 - p, "e": e1, "r": r1, "c": c1, "w": w1}

    check(
        """
        %e = optim.state "e" : element
        %r = optim.state "r" : row
        %c = optim.state "c" : column
        %w = optim.state "w" : tensor
        %e1 = optim.let %e + %g
        %r1 = optim.let %r + sum(%g over row)
        %c1 = optim.let %c + max(%g over column)
        %w1 = optim.let %w + sum(%e1 over tensor) + max(%r1 over tensor) + min(%c1 over tensor)
        optim.update %e = %e1, %r = %r1, %c = %c1, %w = %w1,
                     %p = %e + 2 * %r + 3 * %c + 5 * %w + %w1 - %p
        """,
        oracle,
        steps=3,
    )


def test_state_that_needs_the_weight_from_before_an_early_update(check):
    def oracle(p, g, e=0, r=0, c=0):
        moved = p + g
        return {
            "p": moved,
            "e": p * most(moved, "column") - e,
            "r": total(p - least(moved, "tensor"), "row"),
            "c": total(moved, "tensor") + torch.zeros_like(p[:, :1]),
        }

    check(
        """
        %e = optim.state "e" : element
        %r = optim.state "r" : row
        %c = optim.state "c" : column
        %moved = optim.let %p + %g
        optim.update %p = %moved, %e = %p * max(%moved over column) - %e,
                     %r = sum(%p - min(%moved over tensor) over row), %c = sum(%moved over tensor)
        """,
        oracle,
    )


def test_extremes_of_values_that_the_same_sweep_overwrites(check):
    # LLVM may merge a masked load into the select that fills its spare lanes, past the store.
    def oracle(p, g, e=None, r=0, w=0):
        e = torch.zeros_like(p) if e is None else e
        return {"p": g + 9, "e": g - 9, "r": least(e, "row"), "w": most(p, "tensor")}

    check(
        """
        %e = optim.state "e" : element
        %r = optim.state "r" : row
        %w = optim.state "w" : tensor
        optim.update %p = %g + 9, %e = %g - 9, %r = min(%e over row), %w = max(%p over tensor)
        """,
        oracle,
    )


def test_8_bit_state_whose_blocks_straddle_rows(load):
    params = integer_weights([(7, 33), (33, 7), (5, 300), (40, 5, 3, 3), (300,), (2, 263, 257)])
    optimizer = load(
        """
        %e = optim.state "e" : element
        %r = optim.state "r" : row
        %e1 = optim.let %e + %g + max(%g over column)
        %r1 = optim.let %r + max(%e1 over row)
        optim.update %e = %e1 * 0.7 + %r1, %r = %r1, %p = %e1 - %r1
        """
    )(params, state_format="dynamic8", min_8bit_size=1)
    for step in range(3):
        set_integer_gradients(params, step, limit=1000)
        before = [decode_state(optimizer.state.get(param, {})) for param in params]
        optimizer.step()
        for param, old in zip(params, before, strict=True):
            g = as_matrices(param.grad)
            e = old.get("e", torch.zeros_like(g)).view_as(g) + g + most(g, "column")
            r = most(e, "row")
            r += old.get("r", torch.zeros_like(r)).view_as(r)
            state = decode_state(optimizer.state[param])
            allowed = UPDATE_ERROR * (e.abs() + r.abs()).norm()
            assert optimizer.state[param]["e"].dtype == torch.uint8
            assert_stores(state["e"].view_as(g), 0.7 * e + r, "dynamic8", "e", allowed)
            assert_stores(state["r"].view_as(r), r, "f32", "r", allowed)
            assert_stores(as_matrices(param), e - r, "f32", "weight", allowed)


def present(groups, step):
    """Gives gradients to most tensors, and to none of the last group in step 1."""
    params = [param for group in groups for param in group]
    set_integer_gradients(params, step)
    for param in params[step::4] + (groups[-1] if step == 1 else []):
        param.grad = None
    return [[p for p in group if p.grad is not None and p.numel()] for group in groups]


def three_groups():
    shapes = [[(7, 33), (0,), (70_001,), (), (3, 0, 2), (6, 5, 3, 3)], [(5,), (263, 257)], [(4, 4)]]
    return [integer_weights(group) for group in shapes]


def test_group_values_are_used_in_the_step_that_finds_them(load):
    groups = three_groups()
    optimizer = load(
        """
        %a = optim.let %g - select(sum(%g over group) > 0, 1, 0) + max(%g - 9 over group)
        %rows = optim.let sum(max(%a over row) over group)
        %tensors = optim.let sum(size(tensor) + %t over group)
        %mean = optim.let mean(sum(%a over tensor) over group)
        optim.update %p = %p + %a + sum(%a over group) + %rows + %tensors
          + min(%a + 99 over group) + floor(%mean)
        """
    )([{"params": group} for group in groups])
    counts = dict.fromkeys((param for group in groups for param in group), 0)
    for step in range(3):
        wanted = {param: exact(param) for param in counts}
        for members in filter(None, present(groups, step)):
            counts |= {param: counts[param] + 1 for param in members}
            grads = [as_matrices(param.grad) for param in members]
            shift = max(g.max() for g in grads) - 9 - int(sum(g.sum() for g in grads) > 0)
            shifted = [g + shift for g in grads]
            whole = sum(a.sum() for a in shifted)
            shared = whole + sum(most(a, "row").sum() for a in shifted)
            shared += sum(param.numel() + counts[param] for param in members)
            shared += min(a.min() for a in shifted) + 99 + math.floor(whole / len(members))
            for param, a in zip(members, shifted, strict=True):
                wanted[param] += (a + shared).view_as(param)
        optimizer.step()
        assert_identical([exact(param) for param in wanted], list(wanted.values()))


def test_group_state_and_a_quantile_across_variants(load):
    groups = three_groups()
    optimizer = load(
        """
        %share = optim.hyper "share" = 0.5 in [0, 1]
        %axes = optim.trait "axes"
        %sum = optim.state "sum" : group
        %mark = optim.state "mark" : group
        %own = optim.let select(%axes >= 2, sum(max(%g over column) over tensor),
                                sum(%g over tensor))
        %sum1 = optim.let %sum + sum(%own + %axes over group)
        optim.update %sum = %sum1, %mark = quantile(%own, %axes + 1, %share over group),
                     %p = %g + %sum + 2 * %mark + 3 * %sum1
        """
    )([{"params": group, "share": x} for group, x in zip(groups, (0.3, 0.5, 1), strict=True)])
    pooled = [(0, 0)] * len(groups)
    for step in range(4):
        wanted = {param: exact(param) for group in groups for param in group}
        for index, members in enumerate(present(groups, step)):
            if not members:
                continue
            own = [
                (most(as_matrices(p.grad), "column") if p.dim() >= 2 else p.grad).sum().item()
                for p in members
            ]
            old_sum, old_mark = pooled[index]
            new_sum = old_sum + sum(own) + sum(p.dim() for p in members)
            pairs = [(value, p.dim() + 1) for value, p in zip(own, members, strict=True)]
            share = optimizer.param_groups[index]["share"]
            pooled[index] = new_sum, references.quantile(pairs, share)
            wanted |= {p: exact(p.grad) + old_sum + 2 * old_mark + 3 * new_sum for p in members}
        optimizer.step()
        assert_identical([exact(param) for param in wanted], list(wanted.values()))
        got = [(float(g.get("sum", 0)), float(g.get("mark", 0))) for g in optimizer.param_groups]
        assert got == pooled


@pytest.mark.parametrize("length", [1, 11])
def test_a_window_is_read_before_and_after_a_push_that_waits_for_a_reduction(load, length):
    params = integer_weights([*SMALL, (3, 2101)])
    optimizer = load(
        """
        %h = optim.option "length" = 8
        %w = optim.state "w" : element, window %h
        %w1 = optim.let push(%w, %g > min(%g over column) + 2)
        optim.update %w = %w1,
          %p = ones(%w) + 16 * flips(%w1) + 256 * sum(ones(%w1) - flips(%w) over row)
        """
    )(params, length=length)

    def flips(window):
        return window.diff(dim=0).abs().sum(0)

    windows = [torch.zeros(length, *as_matrices(param).shape).double() for param in params]
    for step in range(length + 2):
        set_integer_gradients(params, step)
        optimizer.step()
        for index, (param, old) in enumerate(zip(params, windows, strict=True)):
            g = as_matrices(param.grad)
            new = windows[index] = torch.cat([old[1:], (g > least(g, "column") + 2)[None]])
            want = old.sum(0) + 16 * flips(new) + 256 * total(new.sum(0) - flips(old), "row")
            assert_identical(as_matrices(param), want)


def test_random_bits_are_the_same_in_every_sweep_and_differ_by_stream(load):
    params = integer_weights([(263, 257), (7, 5, 3, 3)])
    optimizer = load(
        """
        %a = optim.state "a" : element
        %b = optim.state "b" : element
        optim.update %a = random(0), %b = random(1), %p = random(0) - max(random(0) over column)
        """
    )(params)
    set_integer_gradients(params, 0)
    optimizer.step()
    for param in params:
        first = as_matrices(optimizer.state[param]["a"])
        assert_identical(as_matrices(param), first - most(first, "column"))

    draws = torch.stack([exact(optimizer.state[params[0]][name]).flatten() for name in "ab"])
    assert_identical(draws, draws.round().clamp(0, 2**24 - 1))
    # All 48 bits are fair coins, and no two agree more or less often than coins would.
    bits = (draws.long()[:, None] >> torch.arange(24)[:, None] & 1).flatten(0, 1)
    coins = torch.cat([2.0 * bits - 1, torch.ones(1, bits.shape[1])])
    assert (coins @ coins.T).triu(1).abs().max() <= 5 * math.sqrt(bits.shape[1])
