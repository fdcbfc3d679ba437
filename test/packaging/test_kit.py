"""The kit that `tools/dev gpu-kit` leaves, used away from the checkout."""

import json
import shutil
import sys

import pytest
from isolation import BUILD, make_python, run


@pytest.fixture
def kit(tmp_path):
    return shutil.copytree(BUILD / "gpu-kit", tmp_path / "kit")


def test_kit_is_small(kit):
    assert sum(path.stat().st_size for path in kit.rglob("*")) < 60e6


def test_kit_runs_to_its_end_and_fails_with_a_test(kit, tmp_path):
    """One run shows both, because each part of a run pays for importing torch."""
    (kit / "test/python/test_planted.py").write_text("def test_planted(): assert False\n")
    python = make_python(tmp_path / "python")
    result = run(python, kit / "run", "--cpu", "test_planted.py", "test_layout.py", cwd=tmp_path)
    assert result.returncode == 1

    parts = json.loads((tmp_path / "results/summary.json").read_text())["parts"]
    outcomes = {part["name"]: part["ok"] for part in parts}
    expected = {"facts": True, "test_planted": False, "test_layout": True, "bench": True}
    assert outcomes == expected, result.stdout
    assert parts[1]["tests"] == {"failed": 1}
    assert parts[2]["tests"]["passed"] > 0

    bench = json.loads((tmp_path / "results/bench.json").read_text())
    assert bench["gpu"] is None
    measured = [row for row in bench["rows"] if "bitsandbytes" not in row["against"]]
    assert measured
    assert all(row["ratio"] > 0 and row["met"] is None for row in measured)


def test_kit_fails_without_a_gpu(kit, tmp_path):
    out = tmp_path / "out"
    result = run(sys.executable, kit / "run", cwd=tmp_path, OUT=out, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "no GPU" in result.stderr
    assert not json.loads((out / "summary.json").read_text())["ok"]
