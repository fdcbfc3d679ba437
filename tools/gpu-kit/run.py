#!/usr/bin/env python3
"""Tests and measures the fusestep wheel beside this script, offline and within 8 minutes.

It needs a GPU, and torch and pytest in the Python that runs it. Logs and JSON go to $OUT, by
default ./results.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).resolve()
KIT = SCRIPT.parent
TESTS = KIT / "test" / "python"
# The longest comes last, where it gets the time that the others leave.
TEST_FILES = (
    "test_gpu.py",
    "test_huge.py",
    "test_layout.py",
    "test_paged.py",
    "test_offload.py",
    "test_dynamic8.py",
    "test_scaled_formats.py",
    "test_conformance.py",
)
PACKAGES = ("torch", "pytest", "numpy", "bitsandbytes", "nvidia-cuda-nvrtc")

# Deadlines, in seconds from the start.
FACTS_END, TESTS_END, BENCH_END = 90, 380, 465
# Kept back for each test file still to come, so that one hang does not silence the rest.
FILE_RESERVE = 25
# For an interrupted pytest to write its report.
GRACE = 5

BENCH_OPTIONS = {
    "cuda": ["--rounds=15"],
    "cpu": ["--gpu-rows", "--rounds=1", "--max-memory=40"],
}
CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "FUSESTEP_CACHE_DIR",
    "TMPDIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "XDG_CACHE_HOME",
)


@dataclass
class Part:
    """What became of one process."""

    name: str
    seconds: float
    exit_code: int | None
    """None if it ran out of time."""
    ok: bool
    tests: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        outcome = "ok" if self.ok else "OUT OF TIME" if self.exit_code is None else "FAILED"
        counts = "".join(f", {count} {kind}" for kind, count in self.tests.items())
        return f"{self.name}: {outcome}, {self.seconds:.0f} s{counts}"


class Session:
    """Runs each part in a process of its own, since a CUDA error spoils the whole process."""

    def __init__(self, device: str, out: Path, scratch: Path) -> None:
        self._start = time.monotonic()
        self._device = device
        self._out = out
        self._parts: list[Part] = []
        site = scratch / "site"
        unpack_wheel(site)
        path = filter(None, [str(site), str(KIT), os.environ.get("PYTHONPATH")])
        self._environment = {
            **os.environ,
            **dict.fromkeys(CACHE_VARIABLES, str(scratch)),
            "PYTHONPATH": os.pathsep.join(path),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def run(self, test_files: list[str]) -> str | None:
        """Returns what went wrong, if anything did."""
        facts = self._out / "facts.json"
        part = self._python("facts", FACTS_END, str(SCRIPT), f"--facts={facts}")
        self._record(part, show_log=True)
        if not part.ok:
            return f"{sys.executable} cannot load torch, pytest and the wheel"
        if self._device == "cuda" and not json.loads(facts.read_text())["gpus"]:
            return "torch finds no GPU; `run --cpu` checks the kit without one"

        for index, name in enumerate(test_files, start=1):
            self._test(name, TESTS_END - FILE_RESERVE * (len(test_files) - index))

        options = [f"--device={self._device}", f"--json={self._out / 'bench.json'}"]
        part = self._python(
            "bench", BENCH_END, "-m", "bench", *options, *BENCH_OPTIONS[self._device]
        )
        self._record(part, show_log=True)

        if failed := [part.name for part in self._parts if not part.ok]:
            return f"{', '.join(failed)} did not pass"
        if not any(part.tests.get("passed") for part in self._parts):
            return "no test ran"
        return None

    def save(self, problem: str | None) -> None:
        summary = {
            "device": self._device,
            "ok": problem is None,
            "problem": problem,
            "seconds": self._elapsed(),
            "parts": [asdict(part) for part in self._parts],
        }
        (self._out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")

    def _test(self, name: str, deadline: float) -> None:
        path = TESTS / name
        report = self._out / f"{path.stem}.xml"
        report.unlink(missing_ok=True)
        options = ["-v", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
        part = self._python(
            path.stem, deadline, "-m", "pytest", *options, f"--device={self._device}", str(path)
        )
        part.tests = count_tests(report)
        # pytest's code for "nothing collected", as when a file skips itself for want of a GPU.
        if part.exit_code == 5 and self._device == "cpu":
            part.ok = True
        self._record(part, show_log=not part.ok, last_lines=25)

    def _python(self, name: str, deadline: float, *arguments: str) -> Part:
        begun = self._elapsed()
        with (self._out / f"{name}.log").open("w") as log:
            child = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=KIT,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        exit_code = None
        try:
            exit_code = child.wait(deadline - begun)
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        return Part(name, self._elapsed() - begun, exit_code, ok=exit_code == 0)

    def _record(self, part: Part, show_log: bool, last_lines: int = 100) -> None:
        self._parts.append(part)
        self.save("the run did not reach its end")
        print(f"== {part}", flush=True)
        if show_log:
            lines = (self._out / f"{part.name}.log").read_text(errors="replace").splitlines()
            print(*lines[-last_lines:], "", sep="\n", flush=True)

    def _elapsed(self) -> float:
        return time.monotonic() - self._start


def unpack_wheel(folder: Path) -> None:
    wheels = list(KIT.glob("fusestep-*.whl"))
    if len(wheels) != 1:
        sys.exit(f"run: expected one wheel in {KIT}, found {len(wheels)}")
    with zipfile.ZipFile(wheels[0]) as wheel:
        for entry in wheel.infolist():
            path = wheel.extract(entry, folder)
            # zipfile drops the permissions.
            if entry.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def count_tests(report: Path) -> dict[str, int]:
    try:
        cases = ElementTree.parse(report).iterfind(".//testcase[@name]")
    except (OSError, ElementTree.ParseError):
        return {}
    kinds = {"failure": "failed", "error": "failed", "skipped": "skipped"}
    verdicts = (next((kinds[c.tag] for c in case if c.tag in kinds), "passed") for case in cases)
    return dict(Counter(verdicts))


def write_facts(path: Path) -> None:
    """Prints each fact as it is found, so that those before a failed import survive."""
    facts: dict[str, object] = {}

    def note(name: str, value: object) -> None:
        facts[name] = value
        print(f"{name}: {value}")

    note("system", platform.platform())
    note("cores", len(os.sched_getaffinity(0)))
    note("python", f"{platform.python_version()} at {sys.executable}")
    names = ((package.metadata["Name"] or "", package) for package in metadata.distributions())
    note(
        "packages", {name: package.version for name, package in names if name.startswith(PACKAGES)}
    )
    if shutil.which("nvidia-smi"):
        query = ["--query-gpu=driver_version,memory.total,memory.free", "--format=csv"]
        answer = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True)
        note("nvidia-smi", (answer.stdout + answer.stderr).splitlines())

    import torch

    note("torch", f"{torch.__version__} for CUDA {torch.version.cuda}")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = map(torch.cuda.get_device_properties, range(count))
    note("gpus", [f"{gpu.name}, sm_{gpu.major}{gpu.minor}" for gpu in gpus])
    note("pytest", metadata.version("pytest"))

    import fusestep

    note("fusestep", f"{fusestep.__version__} at {Path(fusestep.__file__).parent}")
    path.write_text(json.dumps(facts, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE", help="run only these of test/python")
    parser.add_argument("--cpu", action="store_true", help="use no GPU, and a short benchmark")
    parser.add_argument("--facts", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.facts:
        write_facts(args.facts)
        return
    for name in args.files:
        if not (TESTS / name).is_file():
            parser.error(f"there is no {name} in {TESTS}")

    out = Path(os.environ.get("OUT") or "results").resolve()
    try:
        out.mkdir(parents=True, exist_ok=True)
        # An earlier run's results must not pass for this one's.
        for name in ("summary.json", "facts.json", "bench.json"):
            (out / name).unlink(missing_ok=True)
        (out / "facts.log").write_text("")
    except OSError as error:
        sys.exit(f"run: cannot write to {out}: {error.strerror}; set OUT to another folder")

    # Unwinds, so that the running part does not outlive the script.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("run: terminated"))
    with tempfile.TemporaryDirectory(prefix="fusestep-") as scratch:
        session = Session("cpu" if args.cpu else "cuda", out, Path(scratch))
        problem = session.run(args.files or [n for n in TEST_FILES if (TESTS / n).exists()])
        session.save(problem)
    if problem:
        sys.exit(f"run: {problem}. The logs are in {out}")
    print(f"Passed. The results are in {out}")


if __name__ == "__main__":
    main()
