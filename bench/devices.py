"""Where a row runs: how to time work there, and how much memory it may take."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from bench.timing import Trial

# The rest is for compiled code, the allocator's rounding and the card's other users.
USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Device:
    """The CPU, or torch's current CUDA device."""

    kind: str
    max_bytes: float = math.inf

    @property
    def is_gpu(self) -> bool:
        return self.kind == "cuda"

    @property
    def steps_per_sample(self) -> int:
        """In training, the host prepares a step while the GPU is still busy; so it does here."""
        return 10 if self.is_gpu else 1

    def timed(
        self, action: Callable[[], object], reset: Callable[[], object] = lambda: None
    ) -> Trial:
        """Times from an idle device to an idle device, so the slower of it and the host counts.

        `reset` follows each action, and is timed only where it falls within a sample.
        """

        def trial() -> float:
            self._wait()
            start = time.perf_counter()
            action()
            for _ in range(self.steps_per_sample - 1):
                reset()
                action()
            self._wait()
            seconds = time.perf_counter() - start
            reset()
            return seconds / self.steps_per_sample

        return trial

    def usable_bytes(self) -> float:
        if not self.is_gpu:
            return self.max_bytes
        # What an earlier row left in torch's cache would count as taken.
        torch.cuda.empty_cache()
        free, _ = torch.cuda.mem_get_info()
        return min(self.max_bytes, USABLE_SHARE * free)

    def gpu_name(self) -> str | None:
        if not self.is_gpu:
            return None
        major, minor = torch.cuda.get_device_capability()
        return f"{torch.cuda.get_device_name()} (sm_{major}{minor}, CUDA {torch.version.cuda})"

    def _wait(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize()


CPU = Device("cpu")
