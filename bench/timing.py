"""Runs rivals in turns, so that a machine whose speed drifts treats them all alike."""

import statistics
import time
from collections.abc import Callable, Sequence

Trial = Callable[[], float]
"""Does one step and returns the seconds that count."""

TURN_SECONDS = 0.05
BUDGET_SECONDS = 6.0
MIN_ROUNDS = 3


def timed(action: Callable[[], object]) -> Trial:
    def trial() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return trial


def warm_up(trials: Sequence[Trial]) -> None:
    """Gets compilation, allocation and page faults out of the way."""
    for trial in trials:
        trial()


def take_turns(trials: Sequence[Trial], rounds: int | None) -> list[list[float]]:
    """Each trial's seconds in each round. Without `rounds`, goes on until the budget is spent."""
    seconds: list[list[float]] = [[] for _ in trials]
    order = list(range(len(trials)))
    deadline = time.perf_counter() + BUDGET_SECONDS
    while len(seconds[0]) < (rounds or MIN_ROUNDS) or (
        rounds is None and time.perf_counter() < deadline
    ):
        for index in order:
            seconds[index].append(_turn(trials[index]))
        # Nobody always inherits the same rival's caches.
        order.reverse()
    return seconds


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median over rounds of their time divided by ours."""
    return statistics.median(b / a for a, b in zip(ours, theirs, strict=True))


def _turn(trial: Trial) -> float:
    """Repeats a short step, since one sample of it would be mostly noise."""
    deadline = time.perf_counter() + TURN_SECONDS
    samples = [trial()]
    while time.perf_counter() < deadline:
        samples.append(trial())
    return statistics.median(samples)
