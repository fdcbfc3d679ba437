"""Times AdEMAMix from nothing to the end of its first step, in a process with empty caches."""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import torch

from bench.peers import TORCH_COMPILE
from bench.timing import Trial, timed
from bench.workloads import LORA

Side = Literal["ours", "peer"]

# Inductor keeps precompiled headers under TMPDIR, whatever its own variable says.
CACHE_VARIABLES = ("FUSESTEP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR")


def cold_trial(side: Side) -> Trial:
    def trial() -> float:
        with tempfile.TemporaryDirectory() as cache:
            child = subprocess.run(
                [sys.executable, "-m", __name__, side, str(torch.get_num_threads())],
                env=os.environ | dict.fromkeys(CACHE_VARIABLES, cache),
                cwd=Path(__file__).parent.parent,
                stdout=subprocess.PIPE,
                check=True,
            )
        return float(child.stdout.split()[-1])

    return trial


def _child(side: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    params = LORA.parameters()

    def ours() -> None:
        import fusestep.optim

        fusestep.optim.AdEMAMix(params).step()

    def peer() -> None:
        TORCH_COMPILE.create(params).step()

    # Neither side pays for importing torch, and that goes for the parts it imports lazily:
    # Dynamo in the constructor of every optimizer, and Inductor on compiling.
    importlib.import_module("torch._dynamo")
    if side == "peer":
        importlib.import_module("torch._inductor.compile_fx")
    print(timed(ours if side == "ours" else peer)())


if __name__ == "__main__":
    _child(*sys.argv[1:])
