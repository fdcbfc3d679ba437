"""Runs commands with nothing of this process's environment."""

import os
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def run(*command, cwd, **variables):
    environment = {"PATH": os.defpath, "HOME": os.devnull} | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make_python(folder):
    """A Python with this one's packages, but without the .pth file that names the build tree."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/python*/site-packages")
    homes = {Path(find_spec(name).origin).parents[1] for name in ("torch", "pytest", "pip")}
    (site / "borrowed.pth").write_text("".join(f"{home}\n" for home in homes))
    python = folder / "bin" / "python"
    assert "No module named" in run(python, "-c", "import fusestep", cwd=folder).stderr
    return python
