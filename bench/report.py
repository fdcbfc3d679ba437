"""Writes results as a Markdown table and as JSON, a row at a time."""

import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from statistics import median

import torch

import fusestep
from bench.cases import Case
from bench.devices import Device
from bench.memory import Peak
from bench.methods import Measurement, StreamCheck

PACKAGES = ("fusestep", "torch", "bitsandbytes", "deepspeed", "timm", "torchao")
FIGURES = ("Ours, ms", "Peer, ms", "Ratio", "Must", "Goal", "Met", "State, B/element")


class Report:
    def __init__(self, cases: Sequence[Case], device: Device, json_path: Path | None) -> None:
        self._json_path = json_path
        self._device = device
        self._cpu = _cpu_name()
        self._gpu = device.gpu_name()
        self._threads = torch.get_num_threads()
        self._versions = {"python": platform.python_version()} | {p: _version(p) for p in PACKAGES}
        self._rows: list[dict[str, object]] = []
        self._peaks: list[Peak] = []
        self._notes: list[str] = []
        self._widths = [
            max(map(len, ["Case", *(case.name for case in cases)])),
            max(map(len, ["Against", *(case.method.against for case in cases)])),
            *(max(len(title), 7) for title in FIGURES),
        ]

    def begin(self) -> None:
        self._save()
        if self._gpu:
            print(f"- GPU: {self._gpu}")
        print(f"- CPU: {self._cpu}")
        print(f"- Threads: {self._threads}")
        print(f"- Versions: {', '.join(' '.join(item) for item in self._versions.items())}")

    def begin_times(self) -> None:
        print()
        self._print_row("Case", "Against", *FIGURES)
        name, against, *figures = ("-" * width for width in self._widths)
        self._print_row(name, against, *(rule[1:] + ":" for rule in figures))

    def add(self, case: Case, result: Measurement) -> None:
        ours_ms, peer_ms = 1e3 * median(result.ours), 1e3 * median(result.peer)
        state, met = result.state_bytes_per_element, _verdict(case, result)
        self._print_row(
            case.name,
            case.method.against,
            _milliseconds(ours_ms),
            _milliseconds(peer_ms),
            f"{result.ratio:.2f}x",
            "" if case.must is None else f"{case.must:g}x",
            "" if case.goal is None else f"{case.goal:g}x",
            met or "",
            "" if state is None else f"{state:.3f}",
        )
        if result.stream:
            self._notes.append(f"{case.name}: {_describe(result.stream)}")
        if rates := result.bandwidth:
            self._notes.append(f"{case.name}: {rates.ours:.1f} GB/s; the copy, {rates.copy:.1f}.")
        if ceiling := result.ceiling:
            self._notes.append(
                f"{case.name}: against {ceiling.peer}, the step is {ceiling.ours:.2f}x "
                f"and its bound {ceiling.bound:.2f}x."
            )
        if (share := result.workload_share) < 1:
            self._notes.append(f"{case.name}: there was memory for {share:.1%} of the workload.")
        self._record(
            case,
            ours_ms=ours_ms,
            peer_ms=peer_ms,
            ratio=result.ratio,
            met=met,
            state_bytes_per_element=state,
            stream=result.stream and asdict(result.stream) | {"valid": result.stream.valid},
            gigabytes_per_second=result.bandwidth and asdict(result.bandwidth),
            ceiling=result.ceiling and asdict(result.ceiling),
            workload_share=result.workload_share,
            seconds_by_round={"ours": result.ours, "peer": result.peer},
        )

    def skip(self, case: Case, reason: str) -> None:
        self._print_row(case.name, case.method.against, "", "", "", "", "", "skipped", "")
        self._notes.append(f"{case.name}: {reason}.")
        self._record(case, skipped=reason)

    def end_times(self) -> None:
        print("\nTimes are medians. A ratio is the median over rounds of the peer's time to ours.")
        if (steps := self._device.steps_per_sample) > 1:
            print(f"Each sample is the mean of {steps} steps, between two waits for the device.")
        if self._notes:
            print("", *(f"- {note}" for note in self._notes), sep="\n")

    def add_peaks(self, peaks: Sequence[Peak]) -> None:
        self._peaks += peaks
        self._save()
        width = max(len(peak.optimizer) for peak in peaks)
        print(f"\n| {'Optimizer':{width}} | Peak, MB | Beyond the weights, MB |")
        print(f"| {'-' * width} | -------: | ---------------------: |")
        for peak in peaks:
            total, beyond = peak.total_bytes / 1e6, (peak.total_bytes - peak.weight_bytes) / 1e6
            print(f"| {peak.optimizer:{width}} | {total:8,.0f} | {beyond:22,.0f} |")
        print(
            "\nA peak is the most resident memory that building and training a model with "
            f"{peaks[0].weight_bytes / 1e6:,.0f} MB of f32 weights added to a fresh process."
        )

    def _print_row(self, *cells: str) -> None:
        padded = (
            cell.ljust(width) if column < 2 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, self._widths, strict=True))
        )
        print(f"| {' | '.join(padded)} |", flush=True)

    def _record(self, case: Case, **fields: object) -> None:
        targets = {"must": case.must, "goal": case.goal}
        self._rows.append({"name": case.name, "against": case.method.against, **targets, **fields})
        self._save()

    def _save(self) -> None:
        if self._json_path:
            machine = {
                "cpu": self._cpu,
                "gpu": self._gpu,
                "threads": self._threads,
                "versions": self._versions,
            }
            results = {"rows": self._rows, "memory": [asdict(peak) for peak in self._peaks]}
            self._json_path.write_text(json.dumps(machine | results, indent=2) + "\n")


def _verdict(case: Case, result: Measurement) -> str | None:
    """The highest target reached."""
    if case.must is None:
        return None
    if result.workload_share < 1 or (result.stream and not result.stream.valid):
        return "invalid"
    if case.goal is not None and result.ratio >= case.goal:
        return "goal"
    return "must" if result.ratio >= case.must else "NO"


def _describe(check: StreamCheck) -> str:
    return (
        f"the stream is {'valid' if check.valid else 'INVALID'}. It moved "
        f"{check.gigabytes_per_second:.1f} GB/s: {check.over_fused_adamw:.2f}x the rate of "
        f"torch's fused AdamW and {check.over_add:.2f}x that of `Tensor.add_` ({check.tuning})."
    )


def _milliseconds(value: float) -> str:
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3
    return f"{value:,.{decimals}f}"


def _version(package: str) -> str:
    if package == "fusestep":  # A build tree has no package metadata.
        return fusestep.__version__
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, platform.machine())} ({torch.backends.cpu.get_cpu_capability()})"
