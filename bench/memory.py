"""The peak memory of training, with each optimizer in a process of its own."""

import importlib
import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from bench.peers import TORCH_FUSED
from bench.training import Size, TrainingLoop
from bench.workloads import OptimizerFactory
from fusestep.optim import AdamW, Automagic4, LoMo

# GPT-2 small's layers and vocabulary, with a separate output layer: 162M parameters.
SIZE = Size(vocabulary=50257, width=768, heads=12, layers=12)

# State appears in the first step, and Automagic4 first writes its window in the second.
STEPS = 3

OPTIMIZERS: dict[str, OptimizerFactory] = {
    TORCH_FUSED.label: TORCH_FUSED.create,
    "AdamW": AdamW,
    "AdamW, in_backward": partial(AdamW, in_backward=True),
    "Automagic4": Automagic4,
    "LoMo": LoMo,
}


@dataclass(frozen=True)
class Peak:
    optimizer: str
    total_bytes: int
    """Weights, activations, gradients, state, and the compiler if a kernel was not cached."""
    weight_bytes: int


def peaks() -> list[Peak]:
    def run(name: str) -> Peak:
        output = subprocess.check_output(
            [sys.executable, "-m", __name__, name, str(torch.get_num_threads())],
            cwd=Path(__file__).parent.parent,
        )
        return Peak(**json.loads(output.splitlines()[-1]))

    return [run(name) for name in OPTIMIZERS]


def _status_bytes(key: str) -> int:
    # getrusage will not do: its peak carries over from the parent process.
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def _child(name: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    # The constructor of every optimizer imports it.
    importlib.import_module("torch._dynamo")
    before = _status_bytes("VmRSS")
    loop = TrainingLoop(SIZE)
    iteration = loop.trial(OPTIMIZERS[name](loop.parameters()))
    for _ in range(STEPS):
        iteration()
    weight_bytes = sum(param.nbytes for param in loop.parameters())
    print(json.dumps(asdict(Peak(name, _status_bytes("VmHWM") - before, weight_bytes))))


if __name__ == "__main__":
    _child(*sys.argv[1:])
