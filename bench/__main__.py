"""The command line: picks rows, measures them and reports each as it finishes."""

import argparse
import gc
from pathlib import Path

import torch

from bench.cases import CASES, Case
from bench.report import Report


def positive(text: str) -> int:
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, found {value}")
    return value


def matching(word: str) -> list[Case]:
    """The row named `word`, or else every row whose name contains it."""
    named = [case for case in CASES if case.name == word]
    return named or [case for case in CASES if word in case.name]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time fusestep's optimizers in turns with their peers.",
    )
    names = ", ".join(case.name for case in CASES)
    parser.add_argument(
        "filters", nargs="*", metavar="FILTER", help=f"a row's name, or part of several: {names}"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--threads", type=positive, metavar="N", help="default: torch's")
    parser.add_argument(
        "--rounds", type=positive, metavar="N", help="default: as many as fit in a few seconds"
    )
    args = parser.parse_args()

    for word in args.filters:
        if not matching(word):
            parser.error(f"no row matches '{word}'; the rows are {names}")
    chosen = {case.name for word in args.filters for case in matching(word)}
    cases = [case for case in CASES if case.name in chosen or not args.filters]

    # Set even when unchanged, so that OpenMP's own count, which DeepSpeed reads, equals torch's.
    torch.set_num_threads(args.threads or torch.get_num_threads())
    report = Report(cases, args.json)
    report.begin()
    for case in cases:
        try:
            report.add(case, case.method.measure(args.rounds))
        except ModuleNotFoundError as error:
            report.skip(case, f"{error.name} is not installed")
        # Optimizers sit in reference cycles, and hold gigabytes.
        gc.collect()
    report.end()


if __name__ == "__main__":
    main()
