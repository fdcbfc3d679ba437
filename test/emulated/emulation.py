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
    """The rules of one sweep. Adam differs from AdamW in one term, and LoMo has no state."""
    variants = itertools.product(["adamw", "ademamix", "sgd"], DTYPES, FORMATS)
    return [*variants, ("adam", "f32", "f32"), ("lomo", "bf16", "f32")]
