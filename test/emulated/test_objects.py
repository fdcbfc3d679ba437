"""Kernels compiled ahead of time for other CPUs give the same bits as this one's."""

import json
import os
import random
import re
import struct
from pathlib import Path

import pytest
from emulation import fusestep, list_variants, need, on_x86, run

HERE = Path(__file__).parent
BYTES = {"f32": 4, "bf16": 2, "f16": 2, "ui8": 1, "i64": 8, "f64": 8}
COUNTS = [1, 7, 33, 255, 256, 257, 1061]

# Each instruction set reads tables in its own way, which changes with their length.
TABLES = """
optim.func @entry(%i) { optim.yield sqrt(%i + 2) }
optim.rule @tables(%p: param, %g: grad) {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %i = optim.let int(%g * 1000 / %lr)
  optim.update %p = tabulate(2, @entry(%i)) + tabulate(4, @entry(%i)) + tabulate(16, @entry(%i))
                    + tabulate(32, @entry(%i)) + tabulate(256, @entry(%i))
}
"""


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
        assert [phase["kind"] for phase in plan["phases"]] == ["scalar", "sweep"]
        names = [f"-Wl,--defsym={phase['kind']}={phase['kernel']}" for phase in plan["phases"]]
        program = kernels.with_suffix("")
        inputs = [self.driver, kernels, "-lm", *names, *flags]
        run(*self.clang, "-fuse-ld=lld", *inputs, "-o", program)
        return program


def draw(rng: random.Random, dtype: str, count: int) -> bytes:
    """Numbers over seven decades, so that they reach all of an 8-bit table, and some zeros."""
    values = [rng.choice([-1, -1, 0, 1, 1]) * 10 ** rng.uniform(-6, 1) for _ in range(count)]
    if dtype == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{count}{'e' if dtype == 'f16' else 'f'}", *values)


def fill(rng: random.Random, plan: dict, buffer: dict, count: int, step: int) -> bytes:
    """A buffer's contents before a step; empty if the previous step's are to stay."""
    role, slots = buffer["role"], buffer["slots"]
    if role == "step":
        return struct.pack("<q", step)
    if role == "grad" or (role == "param" and step == 1):
        return draw(rng, buffer["type"], count)
    if step > 1:
        return b""
    if role == "hypers":
        # Rising numbers between 0 and 1 suit every shipped rule.
        return struct.pack(f"<{slots}d", *((slot + 1) / (slots + 2) for slot in range(slots)))
    units = count if buffer["extent"] == "element" else 1
    if buffer["extent"] == "block":
        units = -(-count // plan["block"])
    return bytes(units * slots * BYTES[buffer["type"]])


def make_steps(plan: dict) -> bytes:
    """The driver's input: three steps at each size."""
    rng = random.Random(0)
    parts = [struct.pack("<q", len(plan["buffers"]))]
    for count in COUNTS:
        for step in [1, 2, 3]:
            parts.append(struct.pack("<q", count))
            for buffer in plan["buffers"]:
                contents = fill(rng, plan, buffer, count, step)
                parts += [struct.pack("<q", len(contents)), contents]
    return b"".join(parts)


class Case:
    """One variant, its inputs, and what this CPU makes of them."""

    def __init__(self, arguments: list[str], directory: Path, native: Linker):
        self.arguments, self.directory = arguments, directory
        self.plan = json.loads(fusestep("compile", *arguments))
        self.steps = make_steps(self.plan)
        self.expected = run(native.link(self.plan, self.emit("native")), input=self.steps)
        assert self.expected

    def emit(self, arch: str, stage: str = "object") -> Path:
        path = self.directory / f"{arch}.{'ll' if stage == 'llvm' else 'o'}"
        fusestep("compile", *self.arguments, f"--arch={arch}", f"--emit={stage}", "-o", path)
        return path

    def check(self, *command) -> None:
        actual = run(*command, input=self.steps)
        assert len(actual) == len(self.expected)
        differences = [at for at, byte in enumerate(actual) if byte != self.expected[at]]
        assert not differences, f"{len(differences)} bytes differ, from byte {differences[0]}"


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


@pytest.fixture(params=[*list_variants(), ("tables", "f32", "f32")], ids="-".join)
def case(request, tmp_path, native):
    rule, dtype, state_format = request.param
    if rule == "tables":
        rule = tmp_path / "tables.mlir"
        rule.write_text(TABLES)
    return Case([rule, f"--dtype={dtype}", f"--state-format={state_format}"], tmp_path, native)


def test_neon(aarch64, case):
    case.check("qemu-aarch64", aarch64.link(case.plan, case.emit("neon"), "-static"))


def has_avx512() -> bool:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"} <= flags


def make_portable(code: str) -> str:
    """Replaces AVX-512's permute, the one intrinsic in this LLVM IR, with its definition."""
    intrinsic = "@llvm.x86.avx512.permvar.sf.512"
    code = re.sub(f"^declare .*{re.escape(intrinsic)}.*$", "", code, flags=re.MULTILINE)
    code = code.replace(intrinsic, "@permute")
    assert "@llvm.x86" not in code
    code += """
        define internal <16 x float> @permute(<16 x float> %table, <16 x i32> %indices) noinline {
          %memory = alloca <16 x float>
          store <16 x float> %table, ptr %memory
          %wrapped = and <16 x i32> %indices, splat (i32 15)
          %entries = getelementptr float, ptr %memory, <16 x i32> %wrapped
          %result = call <16 x float> @llvm.masked.gather(
              <16 x ptr> align 4 %entries, <16 x i1> splat (i1 true), <16 x float> poison)
          ret <16 x float> %result
        }
    """
    return code


@on_x86
def test_avx512(native, case):
    """qemu has no AVX-512. Without a CPU that does, this covers all but instruction selection."""
    if has_avx512():
        case.check(native.link(case.plan, case.emit("avx512")))
    else:
        kernels = case.emit("avx512", "llvm")
        kernels.write_text(make_portable(kernels.read_text()))
        case.check(native.link(case.plan, kernels, "-march=native", "-ffp-contract=off"))
