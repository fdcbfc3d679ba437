"""One bundle runs on older x86 CPUs, each with the best code that it can, and on AArch64."""

import json
import os
import struct

from emulation import fusestep, need, on_x86, run
from test_objects import Variant, aarch64, case, native, over  # noqa: F401


@on_x86
def test_each_x86_cpu_finds_code_with_the_same_bits(tmp_path):
    qemu = need("qemu-x86_64")
    bundle = tmp_path / "adamw.bundle"
    # Nehalem calls libgcc for f16, and libm for fused multiply-add.
    flags = ["--dtype=f16", "--state-format=dynamic8", "--emit=bundle"]
    fusestep("compile", "adamw", *flags, "-o", bundle)

    def step(rule, *emulator):
        command = [*emulator, os.environ["FUSESTEP_JIT_DRIVER"], rule, "f16", "dynamic8"]
        return run(*command, env={**os.environ, "FUSESTEP_CACHE_DIR": tmp_path})

    expected = step("adamw")
    for cpu in ["Haswell", "Nehalem"]:
        assert step(bundle, qemu, "-cpu", cpu) == expected, cpu


@over([Variant("adamw --dtype=bf16 --state-format=dynamic8")])
def test_neon(aarch64, case, tmp_path):  # noqa: F811
    """With no runtime for AArch64 at hand, the linker does what the loader would."""
    bundle = tmp_path / "adamw.bundle"
    fusestep("compile", *case.variant.get_arguments(), "--arch=neon", "--emit=bundle", "-o", bundle)
    file = bundle.read_bytes()
    start = 24 + struct.unpack_from("<Q", file, 16)[0]

    def read(first, size):
        return file[start + first : start + first + size]

    programs = json.loads(file[24:start])["programs"]
    [code] = [p["code"]["neon"] for p in programs if json.loads(read(*p["plan"])) == case.plan]
    assert code["imports"]
    lines = [
        ".text",
        ".balign 4096",
        "image:",
        f".byte {', '.join(map(str, read(*code['bytes'])))}",
    ]
    lines += [f".reloc image + {i['slot']}, R_AARCH64_ABS64, {i['name']}" for i in code["imports"]]
    for phase, offset in zip(case.plan["phases"], code["kernels"], strict=True):
        lines += [f".globl {phase['kernel']}", f".set {phase['kernel']}, image + {offset}"]
    source = tmp_path / "image.s"
    source.write_text("\n".join(lines) + "\n")
    case.check("qemu-aarch64", aarch64.link(case.plan, source, "-static"))
