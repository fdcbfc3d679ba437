"""Choosing a format for each state, group and size, and mixing types."""

import itertools

import pytest
import torch

from support.checks import assert_identical, checked_step, checked_training
from support.storage import FORMATS, formats_of
from support.table import ADAMW, ADEMAMIX, PRODIGY, WITH_MOMENTS, all_but
from support.tensors import DTYPES, gradient, weights


def formats_used(optimizer, param):
    return set(formats_of(optimizer.state[param]).values())


@pytest.mark.parametrize(
    "choice",
    [
        {"exp_avg": "dynamic8", "exp_avg_slow": "bf16", "exp_avg_sq": "f16"},
        {"exp_avg_sq": "dynamic8"},
    ],
    ids=["all named", "one named"],
)
def test_a_format_for_each_state(choice):
    [param] = weights([(4100,)])
    optimizer = ADEMAMIX.build([param], state_format=choice)
    checked_training(optimizer, ADEMAMIX)
    default = dict.fromkeys(["exp_avg", "exp_avg_slow", "exp_avg_sq"], "f32")
    assert formats_of(optimizer.state[param]) == default | choice


@pytest.mark.rules(all_but(PRODIGY, among=WITH_MOMENTS))
def test_a_format_for_each_group(rule):
    *params, last = weights([(4100,)] * (len(FORMATS) + 1))
    groups = [{"params": [p], "state_format": fmt} for p, fmt in zip(params, FORMATS, strict=True)]
    optimizer = rule.build([*groups, {"params": [last]}], state_format="f16")
    checked_training(optimizer, rule)
    got = [formats_used(optimizer, param) for param in [*params, last]]
    assert got == [{fmt} for fmt in [*FORMATS, "f16"]]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(("keywords", "limit"), [({}, 4096), ({"min_8bit_size": 100}, 100)])
@pytest.mark.rules(WITH_MOMENTS)
def test_tensors_below_min_8bit_size_keep_f32_state(rule, keywords, limit, dtype):
    params = weights([(limit - 1,), (limit,)], DTYPES[dtype])
    optimizer = rule.build(params, state_format="dynamic8", **keywords)
    checked_training(optimizer, rule)
    assert [formats_used(optimizer, param) for param in params] == [{"f32"}, {"dynamic8"}]


@pytest.mark.parametrize(("weight", "grad"), list(itertools.permutations(DTYPES, 2)))
def test_a_gradient_of_another_type(rule, weight, grad):
    [param] = weights([(301,)], DTYPES[weight])
    param.grad_dtype = None
    optimizer = rule.build([param])
    for step, dtype in enumerate([grad, weight, grad]):
        param.grad = gradient(param.shape, step).to(DTYPES[dtype])
        checked_step(optimizer, rule)


@pytest.mark.parametrize("fmt", ["bf16", "f16"])
def test_16_bit_state_rounds_as_torch_casts(fmt):
    dtype = DTYPES[fmt]
    # Every finite 16-bit value and every midpoint: ties to even, subnormals and overflow.
    values = torch.arange(2**15, dtype=torch.int16).view(dtype).double()
    values = values[values.isfinite()]
    overflow = values[-1] + (values[-1] - values[-2]) / 2
    probes = torch.cat([values, (values[:-1] + values[1:]) / 2, overflow[None]]).float()
    probes = torch.cat([probes, -probes, probes.nextafter(torch.zeros(()))])

    [param] = weights([probes.shape])
    param.grad = probes.to(param.device)
    optimizer = ADAMW.build([param], betas=(0.0, 0.0), state_format=fmt)
    optimizer.step()
    assert_identical(optimizer.state[param]["exp_avg"].cpu(), probes.to(dtype))
