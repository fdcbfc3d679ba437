"""Makes bundles with the `fusestep` command."""

import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import fusestep

COMMAND = Path(fusestep.__file__).parent / "bin" / "fusestep"


def run(*arguments):
    # The stand-in needs no sanitizer to compile.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def compile_bundle(folder, rule, *flags):
    path = Path(folder) / "rule.bundle"
    run("compile", rule, *flags, "--emit=bundle", "-o", path)
    return path


def foreign_arch():
    return "--arch=neon" if os.uname().machine == "x86_64" else "--arch=avx2"


@functools.cache
def host_arch():
    """The flag for this CPU alone, which saves compiling for the others."""
    with tempfile.TemporaryDirectory() as folder, pytest.raises(NotImplementedError) as refusal:
        fusestep.load(compile_bundle(folder, "lomo", foreign_arch()))
    return re.search(r"--arch=\S+", str(refusal.value))[0]
