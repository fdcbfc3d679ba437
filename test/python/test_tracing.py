"""Rules written as Python functions."""

import inspect
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fusestep
from fusestep import ops
from support import traced
from support.checks import assert_identical, snapshot
from support.tensors import DUPLICATORS, exact, parameter, repickle, train, weights

MATRICES = [(9, 31), (31, 9), (70,)]


@fusestep.rule
def Heavy(p, g, lr=ops.hyper(0.1, "[0, inf)"), betas=(0.9, 0.5), warmup=None, nesterov=False):
    """Descent with "momentum".

    This is left out of the title.
    """
    m = ops.state("momentum")
    m.next = ops.ema(m, g, betas[0])
    u = ops.select(nesterov, m.next + betas[1] * g, m.next)
    u = u / (abs(u) + 1e-8) ** 0.5
    return p - ops.select(ops.given(warmup), lr / warmup, lr) * u


def step_once(function, p, g):
    weight = parameter(p)
    weight.grad = parameter(g).detach()
    fusestep.rule(function)([weight]).step()
    return exact(weight).tolist()


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("automagic4", {"lr": 1e-3, "polarity_history": 3, "weight_decay": 0.1}),
        ("muon", {}),
        ("muon", {"ns_bf16": False, "ns_steps": 3}),
        ("galore", {"rank": 4, "update_proj_gap": 3}),
    ],
)
def test_hard_rules_give_the_bits_of_their_specs(name, keywords):
    rule = getattr(traced, name)
    shipped, ours, printed = (
        train(each(weights(MATRICES), **keywords), 6)
        for each in (fusestep.load(name), rule, fusestep.load(rule.spec))
    )
    assert_identical(snapshot(ours), snapshot(shipped))
    assert_identical(snapshot(printed), snapshot(shipped))


def test_the_spec_has_the_functions_names():
    assert Heavy.spec == inspect.cleandoc(r"""
        optim.import "common/moments.mlir"

        optim.rule @Heavy(%p: param, %g: grad) "Descent with \22momentum\22" {
          %lr = optim.hyper "lr" = 0.1 in [0, inf)
          %betas_0, %betas_1 = optim.hyper "betas" = (0.9, 0.5) in (-inf, inf)
          %warmup = optim.hyper "warmup" = none in (-inf, inf)
          %nesterov = optim.option "nesterov" = false
          %m = optim.state "momentum" : element
          %m1 = optim.let @ema(%m, %g, %betas_0)
          %u = optim.let select(%nesterov, %m1 + %betas_1 * %g, %m1)
          %u.2 = optim.let %u / pow(abs(%u) + 1e-8, 0.5)
          optim.update %m = %m1, %p = %p - select(given(%warmup), %lr / %warmup, %lr) * %u.2
        }
        """) + "\n"  # fmt: skip


def test_greek_names_and_endless_defaults_make_a_spec_that_loads():
    def greek(θ, g, limit=math.inf):
        δ = ops.min(g, limit)
        return θ - δ

    spec = fusestep.rule(greek).spec
    assert "%theta = %theta - %delta" in spec
    assert fusestep.load(spec)(weights()).defaults["limit"] == math.inf


def test_the_class_stands_for_the_function():
    assert issubclass(Heavy, torch.optim.Optimizer)
    assert (Heavy.__module__, Heavy.__name__) == (__name__, "Heavy")
    assert "left out" in Heavy.__doc__
    assert repickle(Heavy) is Heavy
    assert Heavy(weights(), 0.5).defaults["lr"] == 0.5
    with pytest.raises(ValueError, match=r"lr must be in \[0, inf\)"):
        Heavy(weights(), lr=-1)


@pytest.mark.standin
def test_it_takes_the_common_options():
    keywords = {
        "state_format": "dynamic8",
        "min_8bit_size": 1,
        "master_weights": "split",
        "rounding": "stochastic",
        "max_grad_norm": 1.0,
    }
    optimizer = train(Heavy(weights(dtype=torch.bfloat16), **keywords), 2)
    state = next(iter(optimizer.state.values()))
    assert state["momentum"].dtype == state["master_correction"].dtype == torch.uint8
    assert optimizer.grad_norm > 1


@pytest.mark.parametrize("clone", DUPLICATORS)
def test_a_copy_goes_on_alike(clone):
    @fusestep.rule
    def local(p, g, lr=0.1):
        total = ops.state("total")
        total.next = total + g
        return p - lr * total.next

    optimizer = train(local(weights()), 2)
    twin = clone(optimizer)
    assert type(twin) is local
    assert_identical(snapshot(train(twin, 2, start=2)), snapshot(train(optimizer, 2, start=2)))


def test_a_pickle_needs_neither_the_function_nor_torch_to_find_its_rule():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).spec, end='')"
    command = [sys.executable, "-c", script]
    output = subprocess.run(command, input=pickle.dumps(Heavy._spec), capture_output=True)
    assert output.stdout.decode() == Heavy.spec


@pytest.mark.parametrize(
    "formula",
    [
        lambda p, g: p - (g - (1 - p)) - -g * -2,
        lambda p, g: p / (g / 2) / (2 * g),
        lambda p, g: -((p + g) ** 2) + 2**g + +p,
        lambda p, g: p // g + 10 * (p % g) + 100 * (7 % g) + 1000 * (7 // g),
        lambda p, g: (p < g) + 2 * (p >= 3) + 4 * (p != 3) + 8 * ((p > 0) == (g <= 0)),
        lambda p, g: ((p > 0) | (g > 0)) & (p > g),
        lambda p, g: np.float32(2) * p + np.sqrt(4) * round(p / g) + sum([p, g]),
    ],
)
def test_operators_mean_what_they_do_in_python(formula):
    p, g = [3.0, -5.0, 1.5], [2.0, 4.0, -0.5]
    wanted = [float(formula(*pair)) for pair in zip(p, g, strict=True)]
    assert step_once(formula, p, g) == pytest.approx(wanted, rel=1e-6)
    weight = parameter(p)
    weight.grad = parameter(g).detach()
    fusestep.load(fusestep.rule(formula).spec)([weight]).step()
    assert weight.tolist() == pytest.approx(wanted, rel=1e-6)


def test_loops_and_tables_take_functions_that_use_outer_values():
    def nested(p, g, n=ops.option(3)):
        squares = ops.tabulate(4, lambda i: i * i + n, ops.int(g))
        return ops.repeat(n, lambda x: ops.repeat(2, lambda y: y + x * squares, x), p)

    assert step_once(nested, [1.0, 2.0], [0.0, 3.0]) == [7**3, 2 * 25**3]


def test_a_long_python_loop_is_cut_into_lines_that_load():
    rule = fusestep.rule(lambda p, g: sum([g] * 1100, p))
    assert issubclass(fusestep.load(rule.spec), torch.optim.Optimizer)


def test_a_spec_file_lends_its_functions_and_formats(tmp_path):
    path = tmp_path / "my lib.mlir"
    path.write_text("optim.func @my.half(%x) { optim.yield %x / 2 }\noptim.format @brief : f16\n")

    @fusestep.rule
    def borrower(p, g):
        last = ops.state("last")
        last.next = ops.include(path).my.half(g)
        return p

    weight = parameter([1.0])
    weight.grad = torch.full_like(weight, 3)
    optimizer = borrower([weight], state_format="brief")
    optimizer.step()
    last = optimizer.state[weight]["last"]
    assert (last.dtype, last.item()) == (torch.float16, 1.5)


def test_ops_has_every_function_of_the_reference():
    reference = (Path(__file__).parents[2] / "docs" / "dialect.md").read_text()
    table = re.search(r"\| Function \| Value \|\n(.*?)\n\n", reference, re.DOTALL)[1]
    firsts = "".join(row.split("|")[1] for row in table.splitlines())
    names = set(re.findall(r"`(\w+)", firsts))
    assert len(names) > 30
    assert names | {"ema", "rms", "automagic"} <= set(dir(ops))


def refusal(function):
    """The message, and the line of this file that it points at."""
    with pytest.raises(fusestep.SpecError) as caught:
        train(fusestep.rule(function)(weights(MATRICES[:1])), 1)
    text = str(caught.value)
    line = int(re.search(rf"{re.escape(__file__)}:(\d+):\d+: (error|note)", text)[1])
    return text, Path(__file__).read_text().splitlines()[line - 1]


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda p, g: p if g > 0 else g, "ops.select(condition, a, b)"),
        (lambda p, g, on=True: on and g, "(a) & (b)"),
        (lambda p, g: max(p, g), "ops.max(a, b)"),
        (lambda p, g: 0 < g < 1, "(a < b) & (b < c)"),
        (lambda p, g: p - math.sqrt(g), "write ops.sqrt(...)"),
        (lambda p, g: p - np.exp(g), "write ops.exp(...)"),
        (lambda p, g: float(g), "use fusestep.ops"),
        (lambda p, g: torch.sign(g), "write ops.sign(...)"),
        (lambda p, g: torch.where(g > 0, p, g), "write ops.select("),
        (lambda p, g: torch.ones(3) * g, "tensors and torch's 'mul'"),
        (lambda p, g: g * torch.ones(3), "found a Tensor"),
        (lambda p, g: g.mean(-1), 'write ops.mean(x, over="tensor"), or "row"'),
        (lambda p, g: ops.norm(g, over="row"), "'norm' takes no `over`"),
        (lambda p, g: ops.sqrt(g, over="row"), "'sqrt' takes no `over`"),
        (lambda p, g: g.mul_(2), "the operators"),
        (lambda p, g: sum(g), 'ops.sum(x, over="row")'),
        (lambda p, g, n=ops.option(2): [g for _ in range(n)], "ops.repeat("),
        (lambda p, g, wd=None: g if wd is None else wd * g, "ops.given(x)"),
        (lambda p, g, b=None: g if b is None else ops.ema(p, g, b), "ops.given(x)"),
        (lambda p, g, limit=None: p - g if limit is None else p + g, "'limit' is never used"),
        (lambda p, g, back=False: p + g if back is True else p - g, "'back' is never used"),
        (lambda p, g: round(g, 2), "takes no digits"),
        (lambda p, g: ops.mean(g, dim=0), "no keyword 'dim'"),
        (lambda p, g: ops.state("v", over="row"), "'over'; ops.state takes name, extent, "),
        (lambda p, g: ops.size(), "ops.size takes extent"),
        (lambda p, g: g / len(g), "ops.size("),
        (lambda p, g: p.next, "the rule returns the next weight"),
        (lambda p, g: ops.state("m").next, "read before it is assigned"),
        (lambda p, g: p - ops.state("m"), '"m" is never assigned'),
        (lambda p, g: None, "returns the next weight"),
        (lambda p, g, lr: p, "cannot take 'lr'"),
        (lambda p, g, mode="fast": p, "the default of 'mode'"),
        (lambda p, g, n=ops.option(0.5): p, "needs a whole number"),
        (lambda p, g, lr=ops.hyper(1, "0..1"): p, "expected a range"),
        # The parser finds these,
        (lambda p, g: ops.sqrt(p, g), "expected 1 argument(s) for 'sqrt'"),
        (lambda p, g: ops.mean(g), 'ops.mean(value, over="...")'),
        (lambda p, g: ops.mean(g, over="rows"), "found 'rows'"),
        # the verifier these,
        (lambda p, g, lr=ops.hyper(2, "[0, 1]"): p, "expected a default in [0, 1]"),
        (lambda p, g, seed=1: p, '"seed" is reserved'),
        (lambda p, g: ops.ema(p, g), "expected 3 argument(s) for @ema"),
        (lambda p, g, lr=1: p - ops.rms(lr), "cannot reduce"),
        (lambda p, g: p * ops.trait("rank"), "expected the trait"),
        # and the lowering these.
        (lambda p, g: p - g @ g, "cannot multiply the shapes"),
        (lambda p, g: ops.repeat(-1, abs, p), "a loop's count from 0"),
    ],
)
def test_a_mistake_is_placed_and_explained(function, advice):
    text, line = refusal(function)
    assert advice in text.partition("\n")[0]
    assert line == inspect.getsource(function).rstrip("\n")


def test_a_state_of_the_wrong_extent_is_placed_at_its_assignment():
    def wrong(p, g):
        v = ops.state("v", "row")
        v.next = g * g
        return p

    text, line = refusal(wrong)
    assert "expected the next \"v\" to fit the extent 'row', found 'element'" in text
    assert line.strip() == "v.next = g * g"


def test_a_value_cannot_pass_from_one_rule_to_another():
    kept = []
    fusestep.rule(lambda p, g: kept.append(g) or p)
    assert "outside the function" in refusal(lambda p, g: p - kept[0])[0]
    with pytest.raises(fusestep.SpecError, match="belongs inside"):
        ops.state("m")


def test_misspelt_names_get_suggestions():
    with pytest.raises(AttributeError, match="did you mean 'sqrt'"):
        _ = ops.sqroot
    with pytest.raises(AttributeError, match=r"did you mean 'automagic\.poll'"):
        _ = ops.automagic.pol
    with pytest.raises(AttributeError, match=r"write ops\.select"):
        _ = ops.where
    with pytest.raises(ImportError, match="did you mean 'state'"):
        from fusestep.ops import stat  # noqa: F401
    with pytest.raises(TypeError, match="did you mean 'nesterov'"):
        Heavy(weights(), nestrov=True)
    with pytest.raises(TypeError, match="did you mean 'weight_decay'"):
        fusestep.optim.AdamW(weights(), weight_deacy=0)
    with pytest.raises(TypeError, match="did you mean 'state_format'"):
        fusestep.optim.AdamW(weights(), state_fromat="f16")
    with pytest.raises(ValueError, match="did you mean 'dynamic8'"):
        Heavy(weights(), state_format="dinamic8")
    with pytest.raises(ValueError, match="did you mean 'momentum'"):
        Heavy(weights(), state_format={"momentun": "f16"})


def test_a_shared_function_may_be_what_tests_for_none():
    assert step_once(lambda p, g, peak=None: p - ops.decay(g, 0.5, peak), [3.0], [2.0]) == [2.0]


def test_a_remainder_is_zero_at_every_multiple():
    multiples = [41.0 * n for n in range(1, 40)]
    got = step_once(lambda p, g, k=41: p + (g % k == 0), [0.0] * 39, multiples)
    assert got == [1.0] * 39
    clamped = step_once(lambda p, g, k=41: ops.floor(4 * ops.min(g / k, 7)), [0.0], [41.0])
    assert clamped == [4.0]


def test_the_constructor_keeps_the_functions_order():
    @fusestep.rule
    def Mixed(p, g, lr=1.0, back=False, wd=0.0):
        return p - lr * ops.select(back, -g, g) - wd * p

    [group] = Mixed(weights(), 0.5, True, 0.25).param_groups
    assert (group["lr"], group["back"], group["wd"]) == (0.5, True, 0.25)


def test_a_name_that_the_class_needs_is_refused():
    with pytest.raises(fusestep.SpecError, match="'capturable' needs another name"):
        fusestep.rule(lambda p, g, capturable=1.0: p - capturable * g)


def chain(length):
    def Chain(p, g):
        for _ in range(length):
            g = g * 2 / 2 + 1
        return p + g

    return Chain


def test_a_long_function_is_limited_by_its_readable_spec():
    assert step_once(chain(1500), [0.0], [0.0]) == [1500.0]
    with pytest.raises(fusestep.SpecError, match="at most 262144 bytes"):
        fusestep.rule(chain(10_000))
