"""The ways to measure a row.

Rivals in one process step the very same weights and gradients, so neither has luckier pages.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.bounds import Bound
from bench.devices import CPU, Device
from bench.first_step import cold_trial
from bench.peers import TORCH_COMPILE, TORCH_FUSED, Peer
from bench.stream import Stream, Tuning
from bench.timing import speedup, take_turns, timed, warm_up
from bench.training import TrainingLoop
from bench.workloads import GPT2, OptimizerFactory, Workload, gradient


@dataclass(frozen=True)
class StreamCheck:
    """The stream stands for the physical limit only if no loop of torch's moves bytes faster."""

    tuning: Tuning
    gigabytes_per_second: float
    over_fused_adamw: float
    over_add: float

    @property
    def valid(self) -> bool:
        return min(self.over_fused_adamw, self.over_add) >= 1


@dataclass(frozen=True)
class Bandwidth:
    """Gigabytes read and written in a second."""

    ours: float
    copy: float


@dataclass(frozen=True)
class Ceiling:
    """How many times as fast as a peer the step and its bound are, in the same rounds."""

    peer: str
    ours: float
    bound: float


@dataclass(frozen=True)
class Measurement:
    """Both sides' seconds in each round, and what else was seen on the way."""

    ours: list[float]
    peer: list[float]
    state_bytes_per_element: float | None = None
    stream: StreamCheck | None = None
    bandwidth: Bandwidth | None = None
    ceiling: Ceiling | None = None
    workload_share: float = 1.0
    """The share of the workload's elements that there was memory for."""

    @property
    def ratio(self) -> float:
        return speedup(self.ours, self.peer)


class Method(Protocol):
    @property
    def against(self) -> str: ...

    def measure(self, rounds: int | None) -> Measurement: ...


@dataclass(frozen=True)
class AgainstPeer:
    """Steps on fixed random gradients."""

    ours: OptimizerFactory
    peer: Peer
    workload: Workload = GPT2
    device: Device = CPU
    earlier_steps: int = 0
    """For a rule whose first steps do less than the later ones."""

    @property
    def against(self) -> str:
        return self.peer.label

    def measure(self, rounds: int | None) -> Measurement:
        params, share = _parameters_that_fit(self.workload, self.device)
        optimizer, rival = self.ours(params), self.peer.create(params)
        restore = _gradient_keeper(params)
        trials = [self.device.timed(optimizer.step, restore), self.device.timed(rival.step)]
        warm_up(trials[:1] * self.earlier_steps + trials)
        ours, peer = take_turns(trials, rounds)
        state = _state_bytes_per_element(optimizer, params)
        return Measurement(ours, peer, state, workload_share=share)


@dataclass(frozen=True)
class AgainstCopy:
    """Steps beside a copy within the device, whose time is scaled to the bytes a step moves."""

    ours: OptimizerFactory
    device: Device
    against = "a copy of as many bytes"

    def measure(self, rounds: int | None) -> Measurement:
        params, share = _parameters_that_fit(GPT2, self.device)
        optimizer = self.ours(params)
        # Random, since some memories move zeros faster.
        source = torch.cat([gradient(param).flatten() for param in params])
        target = torch.empty_like(source)
        trials = [self.device.timed(f) for f in (optimizer.step, lambda: target.copy_(source))]
        warm_up(trials)
        ours, copies = take_turns(trials, rounds)

        # Gradients are read. Weights and state are read and written.
        rewritten = sum(t.nbytes for param in params for t in (param, *_state(optimizer, param)))
        moved = source.nbytes + 2 * rewritten
        peer = [seconds * moved / (2 * source.nbytes) for seconds in copies]
        bandwidth = Bandwidth(*(moved / statistics.median(side) / 1e9 for side in (ours, peer)))
        state = _state_bytes_per_element(optimizer, params)
        return Measurement(ours, peer, state, bandwidth=bandwidth, workload_share=share)


@dataclass(frozen=True)
class AgainstStream:
    """Steps beside a bare pass over the same buffers, and the two loops that vouch for it."""

    ours: OptimizerFactory
    against = "the stream"

    def measure(self, rounds: int | None) -> Measurement:
        params = GPT2.parameters()
        optimizer, fused = self.ours(params), TORCH_FUSED.create(params)

        @torch.no_grad()
        def add() -> None:
            for param in params:
                param.add_(gradient(param), alpha=0)

        trials = [timed(optimizer.step), timed(fused.step), timed(add)]
        warm_up(trials)
        stream = Stream(params, [_state(optimizer, param) for param in params])
        tuning = stream.tune()
        trials.insert(1, timed(lambda: stream.run(tuning)))
        ours, bare, fused_seconds, add_seconds = take_turns(trials, rounds)

        def bandwidth_over(seconds: list[float], passes: int) -> float:
            their_bytes = passes * sum(param.nbytes for param in params)
            return speedup(bare, seconds) * stream.bytes_moved / their_bytes

        check = StreamCheck(
            tuning,
            gigabytes_per_second=stream.bytes_moved / statistics.median(bare) / 1e9,
            over_fused_adamw=bandwidth_over(fused_seconds, passes=7),  # Four read, three written.
            over_add=bandwidth_over(add_seconds, passes=3),  # Two read, one written.
        )
        return Measurement(ours, bare, _state_bytes_per_element(optimizer, params), check)


@dataclass(frozen=True)
class AgainstBound:
    """Steps beside its peer, and beside a bare loop that shows how far any step could beat that."""

    race: AgainstPeer
    bound: Bound

    @property
    def against(self) -> str:
        return self.bound.label

    def measure(self, rounds: int | None) -> Measurement:
        params = self.race.workload.parameters()
        optimizer, rival = self.race.ours(params), self.race.peer.create(params)
        trials = [timed(optimizer.step), timed(rival.step)]
        warm_up(trials)
        loop = self.bound.create(params, [_state(optimizer, param) for param in params])
        ours, peer, bare = take_turns([*trials, timed(loop)], rounds)
        ceiling = Ceiling(self.race.against, speedup(ours, peer), speedup(bare, peer))
        return Measurement(ours, bare, _state_bytes_per_element(optimizer, params), ceiling=ceiling)


@dataclass(frozen=True)
class InTraining:
    """Steps between the forward and backward passes of a real model."""

    ours: OptimizerFactory
    peer: Peer

    @property
    def against(self) -> str:
        return self.peer.label

    def measure(self, rounds: int | None) -> Measurement:
        loop = TrainingLoop()
        params = loop.parameters()
        optimizer = self.ours(params)
        trials = [loop.trial(optimizer), loop.trial(self.peer.create(params))]
        warm_up(trials)
        ours, peer = take_turns(trials, rounds)
        return Measurement(ours, peer, _state_bytes_per_element(optimizer, params))


@dataclass(frozen=True)
class Growth:
    """Steps beside itself on a smaller workload, whose time is scaled up to as many elements."""

    ours: OptimizerFactory
    large: Workload
    small: Workload
    copies: int = 1
    """So many of the smaller take turns, and push each other out of the cache."""

    @property
    def against(self) -> str:
        return "itself on a tenth, scaled" if self.copies == 1 else "itself on each tenth in turn"

    def measure(self, rounds: int | None) -> Measurement:
        whole = self.ours(self.large.parameters())
        parts = [self.ours(self.small.parameters()) for _ in range(self.copies)]
        trials = [timed(whole.step), timed(lambda: [part.step() for part in parts])]
        warm_up(trials)
        large, small = take_turns(trials, rounds)
        factor = self.large.elements / (self.copies * self.small.elements)
        return Measurement(large, [factor * seconds for seconds in small])


class FirstStep:
    """Import, construction and one step, with nothing cached."""

    against = TORCH_COMPILE.label

    def measure(self, rounds: int | None) -> Measurement:
        ours, peer = take_turns([cold_trial("ours"), cold_trial("peer")], rounds)
        return Measurement(ours, peer)


def _parameters_that_fit(workload: Workload, device: Device) -> tuple[list[Tensor], float]:
    """The parameters, and their share of the workload's elements."""
    part = workload.within(device.usable_bytes())
    return part.parameters(device.kind), part.elements / workload.elements


def _gradient_keeper(params: list[Tensor]) -> Callable[[], None]:
    """A function that gives the gradients back, if a step has released them."""
    gradients = [gradient(param) for param in params]

    def restore() -> None:
        if params[0].grad is None:
            for param, grad in zip(params, gradients, strict=True):
                param.grad = grad

    return restore


def _state(optimizer: Optimizer, param: Tensor) -> list[Tensor]:
    entries = optimizer.state[param].items()
    return [value for key, value in entries if key != "step" and isinstance(value, Tensor)]


def _state_bytes_per_element(optimizer: Optimizer, params: list[Tensor]) -> float:
    total = sum(tensor.nbytes for param in params for tensor in _state(optimizer, param))
    return total / sum(param.numel() for param in params)
