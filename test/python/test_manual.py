"""The rules in docs/writing-a-rule.md, as a reader would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from timm.optim import AdaBelief

import fusestep
from fusestep import __main__
from support.tensors import exact, parameters_of, train, weights

MANUAL = Path(__file__).parents[2] / "docs" / "writing-a-rule.md"
BLOCKS = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def page():
    names = {}
    torch.manual_seed(0)
    exec("".join(BLOCKS), names)
    return names


def test_the_first_trains_with_8_bit_state_in_under_20_lines(page):
    assert len(BLOCKS[0].splitlines()) < 20
    state = page["optimizer"].state[page["model"].weight]
    assert state["exp_avg"].dtype == state["exp_avg_var"].dtype == torch.uint8
    # It starts above 1.
    assert (page["model"](page["x"]) - page["x"]).square().mean() < 0.01


def test_the_first_steps_as_timms_adabelief_does(page):
    ours = train(page["AdaBelief"](weights()), 5)
    theirs = train(AdaBelief(weights(), rectify=False), 5)
    for got, want, start in zip(parameters_of(ours), parameters_of(theirs), weights(), strict=True):
        assert (exact(got) - exact(want)).norm() < 1e-4 * (exact(want) - exact(start)).norm()


@pytest.mark.parametrize("name", ["ByRows", "LowRank"])
def test_the_others_pass_the_check(page, name):
    command = [sys.executable, "-m", "fusestep", "check", "--no-timing", "--dtype=f32"]
    result = subprocess.run([*command, page[name].spec], capture_output=True, text=True)
    assert result.stdout.endswith(f"{name} passed 1 of 1 cases\n"), result
    assert "left out" not in result.stdout


def test_the_command_takes_a_script_and_stops_before_it_trains(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(BLOCKS[0] + "raise SystemExit('it trained')\n")
    command = [sys.executable, "-m", "fusestep", "check", script, "--no-timing", "--dtype=f32"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("AdaBelief passed 1 of 1 cases\n")


def test_the_command_picks_one_of_several_rules_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = tmp_path / "rules.py"
    script.write_text(BLOCKS[0].partition("\nmodel")[0] + "".join(BLOCKS[1:]))
    with pytest.raises(fusestep.SpecError, match="found AdaBelief, ByRows, LowRank; name one"):
        __main__._resolve(["check", str(script)])
    with pytest.raises(fusestep.SpecError, match="did you mean 'ByRows'"):
        __main__._resolve(["check", f"{script}:ByRow"])
    _, spec = __main__._resolve(["explain", f"{script}:ByRows"])
    assert fusestep.load(spec).__name__ == "ByRows"
