"""Kernels compiled ahead of time for other CPUs give the same bits as this one's.

The exception is a sum that rounds, since its order follows the width of a vector.
"""

import json
import math
import os
import random
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import pytest
from emulation import fusestep, list_variants, need, on_x86, run
from script import Script, Shape

HERE = Path(__file__).parent
MAX_PHASES = 16
VECTORS = tuple((1, 1, count) for count in [1, 7, 33, 255, 256, 257, 1061])
# Rows of one item, squares of three, short rows, and long rows that do and do not fill bytes.
GRIDS = ((1, 1, 1), (2, 19, 1), (99, 3, 3), (2, 5, 3), (3, 17, 19), (2, 7, 72), (1, 9, 131))


@dataclass(frozen=True)
class Variant:
    """A shipped rule or one in Inputs, its flags, and how it is run."""

    command: str
    shapes: tuple[Shape, ...] = VECTORS
    steps: int = 3
    # By default, rising numbers between 0 and 1.
    hypers: tuple[float, ...] = ()
    exact: bool = True

    def get_arguments(self) -> list[str]:
        rule, *flags = self.command.split()
        return [str(HERE / "Inputs" / rule) if rule.endswith(".mlir") else rule, *flags]


# test_jit.py runs these on older x86 CPUs.
PLAIN = [Variant("{} --dtype={} --state-format={}".format(*each)) for each in list_variants()]
SPECIAL = [
    Variant("tables.mlir"),
    Variant("grid.mlir", GRIDS),
    Variant("bits.mlir", ((1, 1, 5), (1, 1, 779)), steps=35),
    Variant("adamw --dtype=bf16 --state-format=dynamic8 --rounding=stochastic"),
    Variant("adamw --state-format=exp_avg=fp8,exp_avg_sq=mulaw8"),
    Variant("adamw --state-format=mulaw4 --rounding=stochastic"),
    Variant("sgd --dtype=f16 --state-format=f16 --rounding=stochastic --master-weights=split"),
    Variant("sgd --dtype=bf16 --state-format=bf16 --master-weights=split"),
    Variant("lomo --dtype=bf16 --master-weights=f32"),
    Variant("lomo --dtype=f16 --master-weights=f32"),
    Variant("adafactor", GRIDS, steps=1, hypers=(0.5, -0.8, 1e-30, 1e-3, 1, 0), exact=False),
]


class Linker:
    """Links kernels to the driver, for one target."""

    def __init__(self, directory: Path, *flags: str):
        self.clang = [need(os.environ["FUSESTEP_CLANG"]), *flags]
        need(str(Path(self.clang[0]).with_name("ld.lld")))
        self.driver = directory / "driver.o"
        include = HERE.parents[1] / "runtime" / "include"
        source = HERE / "kernel_driver.c"
        run(*self.clang, "-std=c99", "-I", include, "-c", source, "-o", self.driver)

    def link(self, plan: dict, kernels: Path, *flags: str) -> Path:
        symbols = [phase["kernel"] for phase in plan["phases"]]
        symbols += symbols[:1] * (MAX_PHASES - len(symbols))
        names = [f"-Wl,--defsym=phase{number}={name}" for number, name in enumerate(symbols)]
        program = kernels.with_suffix("")
        inputs = [self.driver, kernels, "-lm", *names, *flags]
        run(*self.clang, "-fuse-ld=lld", *inputs, "-o", program)
        return program


def draw(rng: random.Random, count: int) -> list[float]:
    """Numbers over seven decades, so that they reach all of an 8-bit table, and some zeros."""
    return [rng.choice([-1, -1, 0, 1, 1]) * 10 ** rng.uniform(-6, 1) for _ in range(count)]


def decode(contents: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(contents) // 4}f", contents)


def check_adafactor(shape: Shape, start: list[float], actual: bytes, expected: bytes) -> None:
    """Compares the weights after one step from `start`.

    A sum of n terms of one sign is off by at most e = n / 2^24 of itself. The update has the roots
    of a row's sum, a column's, and a sum of rows' sums, so it is off by 2e. It is divided by its
    own RMS (2.5e) and multiplied by the weight's (e / 2). Fewer than 32 other roundings follow
    the sums, and the last is of the weight. Both CPUs may be off by that much.
    """
    share = (5 * math.prod(shape) + 32) * 2**-24
    for old, new, wanted in zip(start, decode(actual), decode(expected), strict=True):
        assert abs(new - wanted) <= 2 * (share * abs(wanted - old) + 2**-24 * abs(wanted)), shape


class Case:
    """One variant, its inputs, and what this CPU makes of them."""

    def __init__(self, variant: Variant, directory: Path, native: Linker):
        self.variant, self.directory = variant, directory
        self.plan = json.loads(fusestep("compile", *variant.get_arguments()))
        self.script = Script(self.plan)
        self.weights: dict[Shape, list[float]] = {}
        self.write_script()
        self.expected = self.run(native.link(self.plan, self.emit("native")))

    def write_script(self) -> None:
        rng = random.Random(0)
        slots = sum(each["slots"] for each in self.plan["buffers"] if each["role"] == "hypers")
        hypers = self.variant.hypers or [(slot + 1) / (slots + 2) for slot in range(slots)]
        for shape in self.variant.shapes:
            self.weights[shape] = draw(rng, math.prod(shape))
            self.script.begin(shape)
            self.script.give("hypers", list(hypers))
            self.script.give("param", self.weights[shape])
            for step in range(1, self.variant.steps + 1):
                self.script.give("step", [step])
                self.script.give("grad", draw(rng, math.prod(shape)))
                self.script.step()

    def emit(self, arch: str, stage: str = "object") -> Path:
        path = self.directory / f"{arch}.{'ll' if stage == 'llvm' else 'o'}"
        flags = [f"--arch={arch}", f"--emit={stage}", "-o", path]
        fusestep("compile", *self.variant.get_arguments(), *flags)
        return path

    def run(self, *command) -> list[bytes]:
        return self.script.split(run(*command, input=b"".join(self.script.parts)))

    def check(self, *command) -> None:
        outputs = zip(self.script.shown, self.run(*command), self.expected, strict=True)
        for (shape, name, _), actual, expected in outputs:
            if self.variant.exact:
                assert actual == expected, f"{name} of {shape}"
            elif name == "param":
                check_adafactor(shape, self.weights[shape], actual, expected)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return Linker(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    need("qemu-aarch64")
    target = "--target=aarch64-linux-gnu"
    for library in ["libm.a", "libgcc.a"]:
        found = run(need(os.environ["FUSESTEP_CLANG"]), target, f"-print-file-name={library}")
        if not Path(found.decode().strip()).is_absolute():
            pytest.skip(f"needs {library} for AArch64")
    return Linker(tmp_path_factory.mktemp("aarch64"), target)


def over(variants: list[Variant]):
    return pytest.mark.parametrize("variant", variants, ids=lambda variant: variant.command)


@pytest.fixture
def case(variant, tmp_path, native):
    return Case(variant, tmp_path, native)


@over(PLAIN + SPECIAL)
def test_neon(aarch64, case):
    case.check("qemu-aarch64", aarch64.link(case.plan, case.emit("neon"), "-static"))


@on_x86
@over(SPECIAL)
def test_older_x86(native, case):
    qemu = need("qemu-x86_64")
    for arch, cpu in [("avx2", "Haswell"), ("x86-64", "qemu64")]:
        case.check(qemu, "-cpu", cpu, native.link(case.plan, case.emit(arch)))


def has_avx512() -> bool:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"} <= flags


PERMUTE = """
define internal <16 x float> @permvar.sf.512(<16 x float> %table, <16 x i32> %indices) noinline {
  %memory = alloca <16 x float>
  store <16 x float> %table, ptr %memory
  %wrapped = and <16 x i32> %indices, splat (i32 15)
  %entries = getelementptr float, ptr %memory, <16 x i32> %wrapped
  %result = call <16 x float> @llvm.masked.gather(
      <16 x ptr> align 4 %entries, <16 x i1> splat (i1 true), <16 x float> poison)
  ret <16 x float> %result
}
"""


def define_pack(name: str, bits: int, low: int, high: int) -> str:
    """Saturates to half as many bits, taking 128 bits of each operand in turn."""
    lanes, share = 512 // bits, 128 // bits
    order = sorted(range(2 * lanes), key=lambda lane: lane % lanes // share)
    operand, both = f"<{lanes} x i{bits}>", f"<{2 * lanes} x i{bits}>"
    result = f"<{2 * lanes} x i{bits // 2}>"
    return f"""
        define internal {result} @{name}({operand} %a, {operand} %b) {{
          %both = shufflevector {operand} %a, {operand} %b,
              <{2 * lanes} x i32> <{", ".join(f"i32 {lane}" for lane in order)}>
          %raised = call {both} @llvm.smax({both} %both, {both} splat (i{bits} {low}))
          %clamped = call {both} @llvm.smin({both} %raised, {both} splat (i{bits} {high}))
          %result = trunc {both} %clamped to {result}
          ret {result} %result
        }}
    """


def make_portable(code: str) -> str:
    """Replaces AVX-512's intrinsics in this LLVM IR with their definitions."""
    code = re.sub(r"^declare .*@llvm\.x86\.avx512\..*$", "", code, flags=re.MULTILINE)
    code = code.replace("@llvm.x86.avx512.", "@") + PERMUTE
    code += define_pack("packssdw.512", 32, -32768, 32767)
    return code + define_pack("packuswb.512", 16, 0, 255)


@on_x86
@over(PLAIN + SPECIAL)
def test_avx512(native, case):
    """qemu has no AVX-512. Without a CPU that does, this covers all but instruction selection."""
    if has_avx512():
        case.check(native.link(case.plan, case.emit("avx512")))
    else:
        kernels = case.emit("avx512", "llvm")
        kernels.write_text(make_portable(kernels.read_text()))
        case.check(native.link(case.plan, kernels, "-march=native", "-ffp-contract=off"))
