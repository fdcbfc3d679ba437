"""The manual's spec file, from its text to a training run."""

import re
from pathlib import Path

import pytest
import torch

import fusestep
from support.checks import assert_identical, snapshot
from support.tensors import exact, parameters_of, repickle, set_gradients, train, weights

MANUAL = Path(__file__).parents[2] / "docs" / "spec-files.md"


@pytest.fixture
def lion(tmp_path):
    path = tmp_path / "lion.mlir"
    path.write_text(re.search(r"```mlir\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    return fusestep.load(path)


def test_it_steps_as_the_paper_says(lion):
    params = weights()
    optimizer = lion(params, lr=0.01, weight_decay=0.5)
    wanted = [exact(param) for param in params]
    moments = [torch.zeros_like(weight) for weight in wanted]
    for step in range(3):
        set_gradients(params, step)
        optimizer.step()
        for param, weight, moment in zip(params, wanted, moments, strict=True):
            weight -= 0.01 * (moment.lerp(exact(param.grad), 0.1).sign() + 0.5 * weight)
            moment.lerp_(exact(param.grad), 0.01)
            torch.testing.assert_close(exact(param), weight, rtol=0, atol=2e-7)


def test_it_gets_8_bit_state_and_survives_pickling(lion):
    optimizer = train(lion(weights(), state_format="dynamic8", min_8bit_size=1), 2)
    assert optimizer.state[parameters_of(optimizer)[0]]["exp_avg"].dtype == torch.uint8
    twin = repickle(optimizer)
    assert_identical(snapshot(train(twin, 2, start=2)), snapshot(train(optimizer, 2, start=2)))


def test_its_keywords_are_checked(lion):
    with pytest.raises(ValueError, match=r"betas\[1\] must be in \[0, 1\)"):
        lion(weights(), betas=(0.9, 1.0))
    with pytest.raises(TypeError, match="eps"):
        lion(weights(), eps=1e-8)


def test_a_mistake_is_placed(tmp_path):
    path = tmp_path / "wrong.mlir"
    path.write_text("optim.rule @r(%p: param, %g: grad) {\n  optim.update %p = root(%g)\n}\n")
    with pytest.raises(fusestep.SpecError, match=r"wrong\.mlir:2:21: .*'root'"):
        fusestep.load(path)
