"""The state formats side by side: their speed, and how far each strays from f32.

python -m bench.formats speed
python -m bench.formats settle
python -m bench.formats finetune book.txt
"""

import argparse
import importlib
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench import timing
from bench.workloads import GPT2
from fusestep.optim import AdamW

STOCHASTIC = {"rounding": "stochastic"}

# The first is what the others are compared with.
CHOICES: dict[str, dict[str, Any]] = {
    name: {"state_format": name} for name in ("f32", "bf16", "mulaw8", "dynamic8", "fp8", "mulaw4")
}
CHOICES["mulaw4+8"] = {"state_format": {"exp_avg": "mulaw4", "exp_avg_sq": "mulaw8"}}
CHOICES |= {f"{name}, stochastic": CHOICES[name] | STOCHASTIC for name in list(CHOICES)[1:]}

Rows = Iterator[tuple[str, str]]


def speed(names: Iterable[str]) -> Rows:
    """The median time of an AdamW step on GPT-2's shapes, with the formats taking turns."""
    params = GPT2.parameters()
    optimizers = {name: AdamW(params, **CHOICES[name]) for name in names}
    trials = [timing.timed(optimizer.step) for optimizer in optimizers.values()]
    timing.warm_up(trials)
    for name, seconds in zip(optimizers, timing.take_turns(trials, rounds=None), strict=True):
        yield name, f"{1e3 * statistics.median(seconds):.0f} ms"


def settle(names: Iterable[str], steps: int = 5000, size: int = 2**14) -> Rows:
    """How far the last hundred steps of a long run stray, on gradients that are only noise.

    The noise differs in size from element to element, and each size wanders, so that a second
    moment which has stalled is found out.
    """
    torch.manual_seed(0)
    params = {name: torch.zeros(size) for name in names}
    optimizers = [AdamW([p], weight_decay=0, **CHOICES[name]) for name, p in params.items()]
    first, last = torch.randn(2, size)
    for step in range(steps):
        angle = torch.tensor(step / steps * torch.pi / 2)
        noise = torch.randn(size) * (first * angle.cos() + last * angle.sin()).exp()
        for param, optimizer in zip(params.values(), optimizers, strict=True):
            if step == steps - 100:
                param.zero_()
            param.grad = noise
            optimizer.step()
    exact = params["f32"]
    for name, moved in params.items():
        drift, length = (moved - exact).norm() / exact.norm(), moved.norm() / exact.norm()
        yield name, f"drift {drift:.1%}, {length:.2f} times as far"


def finetune(names: Iterable[str], text: Path, steps: int) -> Rows:
    """The held-out loss, and the distance from the f32 run over the distance that it travelled."""
    # Only this measure needs transformers.
    example = importlib.import_module("examples.finetune")

    def flatten(model: torch.nn.Module) -> Tensor:
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    training, held_out = example.load_text(text)
    start, exact = flatten(example.load_model()), None
    for name in names:
        model = example.load_model()
        optimizer = AdamW(model.parameters(), lr=example.LEARNING_RATE, **CHOICES[name])
        for _ in example.train(model, optimizer, training, steps):
            pass
        moved = flatten(model).sub_(start)
        exact = moved if exact is None else exact
        drift = ((moved - exact).square_().sum() / exact.square().sum()).sqrt()
        yield name, f"drift {drift:.1%}, held-out loss {example.evaluate(model, held_out):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", action="append", choices=CHOICES, metavar="ROW", help="repeatable"
    )
    commands = parser.add_subparsers(required=True)
    for measure in (speed, settle, finetune):
        command = commands.add_parser(measure.__name__)
        command.set_defaults(measure=measure)
    command.add_argument("text", type=Path, help="a UTF-8 text file to learn from")
    command.add_argument("--steps", type=int, default=40, help="default: %(default)s")
    args = vars(parser.parse_args())
    names = dict.fromkeys(["f32", *(args.pop("only") or CHOICES)])
    for name, figures in args.pop("measure")(names, **args):
        print(f"{name:22}{figures}", flush=True)


if __name__ == "__main__":
    main()
