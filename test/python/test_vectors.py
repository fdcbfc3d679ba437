"""Runs recorded from the implementations that fusestep stands in for."""

import pytest

import fusestep.optim
from support.checks import reduction_error
from support.tensors import exact, load_data, parameter

AUTOMAGIC = [pytest.param(f"automagic{version}", marks=pytest.mark.standin) for version in (3, 4)]


@pytest.mark.parametrize(
    "name", ["ademamix_scheduled", "cpu_adam_f16", "cpu_adam_l2_uncorrected", *AUTOMAGIC]
)
def test_recorded_run(name):
    record = load_data(name)
    params = [parameter(start, start.dtype) for start in record["params"]]
    groups = [
        group | {"params": [params[i] for i in group["params"]]} for group in record["groups"]
    ]
    optimizer = getattr(fusestep.optim, record["class"])(groups, **record["kwargs"])

    history = []
    for step, grads in enumerate(record["grads"]):
        for param, grad in zip(params, grads, strict=True):
            param.grad = None if grad is None else grad.to(param)
        optimizer.step()
        history.append([exact(param) for param in params])
        if rates := record.get("learning_rates"):
            # The original computed in f32 too, so each side errs a little in every vote.
            error = 2 * (step + 1) * reduction_error(sum(param.numel() for param in params))
            assert optimizer.get_learning_rates() == pytest.approx(rates[step], rel=error)

    for step, wanted in record["after"].items():
        for got, want, start in zip(history[step - 1], wanted, record["params"], strict=True):
            travelled = (exact(want) - exact(start)).norm()
            assert (got - exact(want)).norm() <= record["tolerance"] * travelled, f"step {step}"
