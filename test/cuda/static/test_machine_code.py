"""What NVRTC makes of the shipped rules and formats. It needs NVRTC, but no GPU."""

import json
import os
import re
import subprocess

import pytest

TOOL = os.environ["FUSESTEP_TOOL"]
ARCHS = ["sm_75", "sm_80", "sm_90", "sm_100"]
# Between them the pairs also cover each type of weight.
STORAGE = [("f32", "f32"), ("bf16", "bf16"), ("f16", "f16"), ("dynamic8", "bf16")]
WIDE_PIECES = {"f32": 2, "bf16": 1, "f16": 1, "dynamic8": 0}
EVERY_OPTION = ["--clip", "--unscale", "--rounding=stochastic", "--master-weights=split"]


def run(*arguments):
    return subprocess.run([TOOL, *arguments], capture_output=True, text=True)


def plan_of(rule):
    return json.loads(run("compile", rule).stdout)


# These meet every format and architecture.
RULES = [
    "adam",
    "adamw",
    "ademamix",
    "lomo",
    "sgd",
    "adafactor",
    "automagic3",
    "automagic4",
    "lamb",
]
RULES += ["galore", "muon", "muon_with_adamw"]
OTHERS = sorted({line.split()[0] for line in run("list").stdout.splitlines()} - {*RULES})
ELEMENTWISE = [rule for rule in RULES if len(plan_of(rule)["phases"]) == 2]
REDUCING = [rule for rule in RULES if rule not in ELEMENTWISE]
every_elementwise_variant = pytest.mark.parametrize(
    ("rule", "fmt", "dtype"), [(rule, *pair) for rule in ELEMENTWISE for pair in STORAGE]
)


def emit(what, rule, fmt, dtype, arch, *more):
    flags = [f"--arch={arch}", f"--dtype={dtype}", f"--state-format={fmt}", f"--emit={what}"]
    result = run("compile", rule, "--target=cuda", *flags, *more)
    if re.search("cannot find NVRTC|cannot compile for", result.stderr):
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_no_local_memory(rule, fmt, dtype, arch, *more):
    kernels = emit("cuda", rule, fmt, dtype, arch, *more).count("__global__")
    report = emit("resources", rule, fmt, dtype, arch, *more)
    assert report.count(f"for '{arch}'") == kernels >= 3
    sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert len(sizes) >= 3 * kernels
    assert set(sizes) == {"0"}, report


def count_wide_accesses(ptx, rule):
    """The 128-bit loads and stores in each sweep's kernel for ordinary tensors."""
    return [
        tuple(len(re.findall(rf"{verb}\.global\S*\.v4\.\w32", entry)) for verb in ("ld", "st"))
        for entry in ptx.split(".entry")
        if re.match(rf" {rule}_sweep\d+(_tiled)?\(", entry)
    ]


@every_elementwise_variant
@pytest.mark.parametrize("arch", ARCHS)
def test_no_kernel_spills_or_has_local_memory(rule, fmt, dtype, arch):
    assert_no_local_memory(rule, fmt, dtype, arch)


# These take seconds each, so the storage changes with the architecture.
@pytest.mark.parametrize("rule", REDUCING)
@pytest.mark.parametrize(
    ("fmt", "dtype", "arch"),
    [("bf16", "f16", "sm_80"), ("f32", "f32", "sm_90"), ("dynamic8", "bf16", "sm_100")],
)
def test_nor_does_any_with_reductions(rule, fmt, dtype, arch):
    assert_no_local_memory(rule, fmt, dtype, arch)


@pytest.mark.parametrize("rule", OTHERS)
def test_nor_does_any_other_rule_with_8_bit_state(rule):
    assert_no_local_memory(rule, "dynamic8", "bf16", "sm_90")


@pytest.mark.parametrize(
    "variant",
    [
        ("adamw", "dynamic8", "f16", "sm_80", *EVERY_OPTION),
        (
            "ademamix",
            "exp_avg=mulaw4,exp_avg_slow=fp8,exp_avg_sq=mulaw8",
            "bf16",
            "sm_90",
            *EVERY_OPTION,
        ),
        ("automagic4", "dynamic8", "bf16", "sm_90", "--axes=1", "--option=polarity_history=63"),
    ],
    ids=lambda variant: variant[0],
)
def test_nor_do_the_most_demanding_options(variant):
    assert_no_local_memory(*variant)


@every_elementwise_variant
def test_weights_gradients_and_wide_state_move_128_bits_at_a_time(rule, fmt, dtype):
    states = sum(buffer["role"] == "state" for buffer in plan_of(rule)["buffers"])
    weight, state = WIDE_PIECES[dtype], states * WIDE_PIECES[fmt]
    ptx = emit("ptx", rule, fmt, dtype, "sm_90")
    assert count_wide_accesses(ptx, rule) == [(2 * weight + state, weight + state)]


def test_so_do_those_of_a_factored_rule_and_its_columns():
    ptx = emit("ptx", "automagic4", "f32", "bf16", "sm_90")
    grad, weight, column = 1, 1, 2
    assert count_wide_accesses(ptx, "automagic4") == [
        (grad, 0),
        (grad + column, 0),
        (grad + column + weight, weight),
    ]
    assert not re.search(r"\b(atom|red)\.", ptx)
