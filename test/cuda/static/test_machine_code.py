"""What NVRTC makes of every shipped rule and format. It needs NVRTC, but no GPU."""

import os
import re
import subprocess

import pytest

TOOL = os.environ["FUSESTEP_TOOL"]
ARCHS = ["sm_75", "sm_80", "sm_90", "sm_100"]
# Between them the pairs also cover each type of weight.
STORAGE = [("f32", "f32"), ("bf16", "bf16"), ("f16", "f16"), ("dynamic8", "bf16")]
WIDE_PIECES = {"f32": 2, "bf16": 1, "f16": 1, "dynamic8": 0}


def run(*arguments):
    return subprocess.run([TOOL, *arguments], capture_output=True, text=True)


RULES = [line.split()[0] for line in run("list").stdout.splitlines()]
every_variant = pytest.mark.parametrize(
    ("rule", "fmt", "dtype"), [(rule, *pair) for rule in RULES for pair in STORAGE]
)


def emit(what, rule, fmt, dtype, arch):
    flags = [f"--arch={arch}", f"--dtype={dtype}", f"--state-format={fmt}", f"--emit={what}"]
    result = run("compile", rule, "--target=cuda", *flags)
    if re.search("cannot find NVRTC|cannot compile for", result.stderr):
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    return result.stdout


@every_variant
@pytest.mark.parametrize("arch", ARCHS)
def test_no_kernel_spills_or_has_local_memory(rule, fmt, dtype, arch):
    report = emit("resources", rule, fmt, dtype, arch)
    assert report.count(f"for '{arch}'") == 3
    sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert len(sizes) >= 9
    assert set(sizes) == {"0"}, report


@every_variant
def test_weights_gradients_and_wide_state_move_128_bits_at_a_time(rule, fmt, dtype):
    states = len(re.findall(r"state +1 \w+ per element", run("explain", rule).stdout))
    ptx = emit("ptx", rule, fmt, dtype, "sm_90")
    (sweep,) = [entry for entry in ptx.split(".entry") if entry.startswith(f" {rule}_sweep1(")]
    weight, state = WIDE_PIECES[dtype], states * WIDE_PIECES[fmt]
    assert len(re.findall(r"ld\.global\S*\.v4\.\w32", sweep)) == 2 * weight + state
    assert len(re.findall(r"st\.global\S*\.v4\.\w32", sweep)) == weight + state
