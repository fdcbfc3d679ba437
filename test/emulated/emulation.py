"""The tools and the variants that the tests of other CPUs share. ctest names the tools."""

import itertools
import os
import platform
import shutil
import subprocess

import pytest

DTYPES = ["f32", "bf16", "f16"]
FORMATS = ["f32", "bf16", "f16", "dynamic8"]

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def run(*command, **options) -> bytes:
    result = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert result.returncode == 0, f"{command}: {result.stderr.decode()}"
    return result.stdout


def fusestep(*arguments) -> bytes:
    return run(os.environ["FUSESTEP_TOOL"], *arguments)


def need(tool: str) -> str:
    return shutil.which(tool) or pytest.skip(f"needs {tool}")


def list_variants() -> list[tuple[str, str, str]]:
    """Every weight type and state format, for the rules with state and no reductions."""
    return list(itertools.product(["adam", "adamw", "ademamix", "sgd"], DTYPES, FORMATS))
