"""The command line: picks rows, measures them and reports each as it finishes."""

import argparse
import gc
import math
from collections.abc import Sequence
from pathlib import Path

import torch

from bench import memory
from bench.cases import CPU_CASES, Case, gpu_cases
from bench.devices import CPU, Device
from bench.report import Report

# The filter for the table of peak memory, which comes with the CPU's rows.
MEMORY = "memory"


def positive(text: str) -> int:
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, found {value}")
    return value


def names(cases: Sequence[Case]) -> str:
    return ", ".join(case.name for case in cases)


def matching(word: str, cases: Sequence[Case]) -> list[Case]:
    """The row named `word`, or else every row whose name contains it."""
    named = [case for case in cases if case.name == word]
    return named or [case for case in cases if word in case.name]


def measure_times(cases: Sequence[Case], rounds: int | None, report: Report) -> None:
    report.begin_times()
    for case in cases:
        try:
            report.add(case, case.method.measure(rounds))
        except ModuleNotFoundError as error:
            report.skip(case, f"{error.name} is not installed")
        except (MemoryError, torch.cuda.OutOfMemoryError):
            report.skip(case, "too little memory is free")
        # Optimizers sit in reference cycles, and hold gigabytes.
        gc.collect()
    report.end_times()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time fusestep's optimizers in turns with their peers.",
        epilog=f"CPU rows: {names(CPU_CASES)}, {MEMORY}. GPU rows: {names(gpu_cases(CPU))}.",
    )
    parser.add_argument(
        "filters", nargs="*", metavar="FILTER", help="a row's name, or part of several"
    )
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help="each has its own rows"
    )
    parser.add_argument(
        "--gpu-rows", action="store_true", help="run the GPU's rows even on the CPU, as a check"
    )
    parser.add_argument(
        "--max-memory",
        type=positive,
        metavar="MB",
        help="cut the GPU rows' workloads to fit this, as well as the card's free memory",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--threads", type=positive, metavar="N", help="default: torch's")
    parser.add_argument(
        "--rounds", type=positive, metavar="N", help="default: as many as fit in a few seconds"
    )
    args = parser.parse_args()

    device = Device(args.device, 1e6 * (args.max_memory or math.inf))
    if device.is_gpu and not torch.cuda.is_available():
        parser.error("--device cuda: torch finds no CUDA device")
    rows = gpu_cases(device) if device.is_gpu or args.gpu_rows else CPU_CASES
    if args.max_memory and rows is CPU_CASES:
        parser.error("--max-memory needs --device cuda or --gpu-rows")
    with_memory = rows is CPU_CASES and (MEMORY in args.filters or not args.filters)
    for word in args.filters:
        if not matching(word, rows) and not (with_memory and word == MEMORY):
            parser.error(f"no row matches '{word}'; the rows are {names(rows)}")
    chosen = {case.name for word in args.filters for case in matching(word, rows)}
    cases = [case for case in rows if case.name in chosen or not args.filters]

    # Set even when unchanged, so that OpenMP's own count, which DeepSpeed reads, equals torch's.
    torch.set_num_threads(args.threads or torch.get_num_threads())
    report = Report(cases, device, args.json)
    report.begin()
    if cases:
        measure_times(cases, args.rounds, report)
    if with_memory:
        report.add_peaks(memory.peaks())


if __name__ == "__main__":
    main()
