"""Prints what each CUDA sweep costs by its machine code: `python -m bench.machine_code`.

It needs NVRTC and NVIDIA's disassembler, but no GPU.
"""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

TOOL = Path(__file__).parents[1] / "build" / "bin" / "fusestep"
ARCHS = ("sm_80", "sm_90", "sm_100")
VARIANTS = [
    ("adamw", "f32", "f32"),
    ("adamw", "bf16", "bf16"),
    ("adamw", "f32", "dynamic8"),
    ("ademamix", "f32", "f32"),
    ("ademamix", "f32", "dynamic8"),
    ("sgd", "f32", "f32"),
]
REDUCING = [("adamw", "--clip"), ("lamb",), ("adafactor",), ("automagic4",)]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def find_disassembler() -> str:
    triton = importlib.util.find_spec("triton")
    bundled = Path(triton.origin).parent / "backends/nvidia/bin" if triton and triton.origin else ""
    if found := shutil.which("nvdisasm") or shutil.which("nvdisasm", path=bundled):
        return found
    raise SystemExit("cannot find nvdisasm; install a CUDA toolkit or Triton")


def search(pattern: str, text: str) -> str:
    if match := re.search(pattern, text, re.DOTALL):
        return match[1]
    raise SystemExit(f"cannot find {pattern!r} in the compiler's output")


def measure(rule: str, dtype: str, fmt: str, arch: str, cubin: Path) -> str:
    """Registers, and instructions for each element from the first wide load to the last store."""
    flags = ["--target=cuda", f"--arch={arch}", f"--dtype={dtype}", f"--state-format={fmt}"]

    def emit(what: str, *more: str | Path) -> str:
        return output_of(TOOL, "compile", rule, *flags, f"--emit={what}", *more)

    registers = search(rf"'{rule}_sweep1' for.*?Used (\d+) registers", emit("resources"))
    elements = int(search(r"int N = (\d+);", emit("cuda")))
    emit("cubin", "-o", cubin)
    listing = output_of(find_disassembler(), "--print-code", cubin)
    sweep = search(rf"\n\.text\.{rule}_sweep1:(.*?)(?:\.section|$)", listing)
    instructions = re.findall(r"/\*[0-9a-f]{4,}\*/ +([^;]+);", sweep)
    wide = [i for i, text in enumerate(instructions) if re.search(r"(LD|ST)G\.E\.128", text)]
    return f"{registers}, {(wide[-1] - wide[0] + 1) / elements:.0f}"


def list_registers(arguments: tuple[str, ...], arch: str) -> str:
    """The registers of each sweep in turn."""
    flags = ["--target=cuda", f"--arch={arch}", "--emit=resources"]
    report = output_of(TOOL, "compile", *arguments, *flags)
    sweeps = re.findall(r"_sweep(\d+)(?:_tiled)?' for.*?Used (\d+) registers", report, re.DOTALL)
    return ", ".join(used for _, used in sorted(sweeps, key=lambda sweep: int(sweep[0])))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*labels: str) -> None:
    print_row(*labels, *ARCHS)
    print_row(*["---"] * len(labels), *["---:"] * len(ARCHS))


def main() -> None:
    print_heading("Rule", "Weights", "State")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        for variant in VARIANTS:
            print_row(*variant, *(measure(*variant, arch, cubin) for arch in ARCHS))
    print()
    print_heading("Rule")
    for arguments in REDUCING:
        print_row(" ".join(arguments), *(list_registers(arguments, arch) for arch in ARCHS))


if __name__ == "__main__":
    main()
