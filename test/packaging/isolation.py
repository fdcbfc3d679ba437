"""Runs commands with nothing of this process's environment."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def run(*command, cwd, **variables):
    environment = {"PATH": os.defpath, "HOME": os.devnull} | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
