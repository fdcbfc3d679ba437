"""The rows of the benchmark. Each steps GPT-2 small's shapes in f32 unless it says otherwise."""

from dataclasses import dataclass
from functools import partial

from bench import bounds, matrix
from bench.devices import CPU, Device
from bench.methods import (
    AgainstBound,
    AgainstCopy,
    AgainstPeer,
    AgainstStream,
    FirstStep,
    Growth,
    InTraining,
    Method,
)
from bench.peers import (
    BNB_ADAMW_8BIT,
    BNB_ADEMAMIX,
    BNB_ADEMAMIX_8BIT,
    DEEPSPEED,
    MAX_GRAD_NORM,
    TIMM_LAMB,
    TORCH_ADAFACTOR,
    TORCH_CLIPPED,
    TORCH_COMPILE,
    TORCH_FUSED,
    TORCHAO_ADAMW_8BIT,
)
from bench.workloads import (
    GPT2,
    GPT2_BF16,
    GPT2_TENTH,
    LORA,
    RESNET50,
    TEN_THOUSAND,
    TINY,
    Workload,
)
from fusestep.optim import (
    SGD,
    Adafactor,
    AdamW,
    AdamW8bit,
    AdEMAMix,
    AdEMAMix8bit,
    Automagic4,
    CPUAdam,
    Lamb,
)


@dataclass(frozen=True)
class Case:
    """A row. Its targets are ratios of the peer's time to ours."""

    name: str
    method: Method
    must: float | None = None
    goal: float | None = None


CLIPPED_ADAMW = partial(AdamW, max_grad_norm=MAX_GRAD_NORM)
CLIPPED = AgainstPeer(CLIPPED_ADAMW, TORCH_CLIPPED)
ADAFACTOR = AgainstPeer(Adafactor, TORCH_ADAFACTOR)
CPUADAM = AgainstPeer(CPUAdam, DEEPSPEED)
ADEMAMIX = AgainstPeer(AdEMAMix, BNB_ADEMAMIX)
ADAPTERS = AgainstPeer(AdamW, TORCH_FUSED, LORA)
GALORE = matrix.galore(refreshing=False)


def automagic4(workload: Workload, device: Device = CPU) -> Method:
    """One step to measure the reference and eight to fill the window come before any is timed."""
    return AgainstPeer(Automagic4, TORCH_FUSED, workload, device, earlier_steps=9)


CPU_CASES = (
    Case("adamw", AgainstPeer(AdamW, TORCH_FUSED), must=1.0, goal=1.2),
    Case("cpuadam", CPUADAM, must=1.2, goal=1.8),
    Case("cpuadam-bound", AgainstBound(CPUADAM, bounds.STREAM)),
    Case("adamw-stream", AgainstStream(AdamW), must=0.9, goal=0.97),
    Case("ademamix-stream", AgainstStream(AdEMAMix), must=0.9, goal=0.97),
    Case("adamw-bf16", AgainstPeer(AdamW, TORCH_FUSED, GPT2_BF16), must=1.5, goal=2),
    Case("ademamix", ADEMAMIX, must=15, goal=30),
    Case("ademamix-bound", AgainstBound(ADEMAMIX, bounds.STREAM)),
    Case("ademamix-compile", AgainstPeer(AdEMAMix, TORCH_COMPILE)),
    Case("adamw8bit", AgainstPeer(AdamW8bit, BNB_ADAMW_8BIT), must=30, goal=60),
    Case("adamw8bit-torch", AgainstPeer(AdamW8bit, TORCH_FUSED), must=0.75, goal=1.25),
    Case("adamw8bit-torchao", AgainstPeer(AdamW8bit, TORCHAO_ADAMW_8BIT)),
    Case("ademamix8bit", AgainstPeer(AdEMAMix8bit, BNB_ADEMAMIX_8BIT), must=40, goal=80),
    Case("adamw-lora", ADAPTERS, must=2.5, goal=4),
    Case("adamw-lora-bound", AgainstBound(ADAPTERS, bounds.STREAM)),
    Case("adamw-tiny", AgainstPeer(AdamW, TORCH_FUSED, TINY), must=5, goal=12),
    Case("first-step", FirstStep(), must=30, goal=100),
    Case("adamw-clipped", CLIPPED, must=1.5, goal=1.9),
    Case("adamw-clipped-bound", AgainstBound(CLIPPED, bounds.READ_THEN_STREAM)),
    Case("automagic4", automagic4(GPT2), must=0.5, goal=1.0),
    Case("automagic4-lora", automagic4(LORA)),
    Case("automagic4-resnet50", automagic4(RESNET50)),
    Case("adafactor", ADAFACTOR, must=5, goal=10),
    Case("adafactor-bound", AgainstBound(ADAFACTOR, bounds.TWO_SWEEPS)),
    Case("lamb", AgainstPeer(Lamb, TIMM_LAMB)),
    Case("muon", matrix.muon(), must=1.2, goal=2),
    Case("muon-bound", AgainstBound(matrix.muon(), bounds.newton_schulz(steps=5))),
    Case("muon-bf16", matrix.muon(matrix.HIDDEN_BF16), must=1.2, goal=2),
    Case("muon-lora", matrix.muon(LORA)),
    Case("galore", GALORE, must=1.8, goal=3),
    Case("galore-bound", AgainstBound(GALORE, bounds.projections(matrix.EagerGaLore.RANK))),
    Case("galore-refresh", matrix.galore(refreshing=True), must=3, goal=8),
    Case("adamw-training", InTraining(AdamW, TORCH_FUSED)),
    Case("growth-tensors", Growth(AdamW, TEN_THOUSAND, TINY)),
    Case("growth-tensors-cold", Growth(AdamW, TEN_THOUSAND, TINY, copies=10)),
    Case("growth-elements", Growth(AdamW, GPT2, GPT2_TENTH)),
)


def gpu_cases(device: Device) -> tuple[Case, ...]:
    """The rows for a GPU. They run on the CPU too, where their targets do not apply."""
    cases = (
        Case("adamw", AgainstPeer(AdamW, TORCH_FUSED, GPT2, device), must=1.0),
        Case("adamw-copy", AgainstCopy(AdamW, device), must=0.9),
        Case("ademamix-copy", AgainstCopy(AdEMAMix, device), must=0.9),
        Case("sgd-copy", AgainstCopy(partial(SGD, momentum=0.9), device), must=0.9),
        Case("adamw8bit-copy", AgainstCopy(AdamW8bit, device)),
        Case("adamw-bf16", AgainstPeer(AdamW, TORCH_FUSED, GPT2_BF16, device), must=1.0),
        Case("adamw-lora", AgainstPeer(AdamW, TORCH_FUSED, LORA, device), must=1.0),
        Case("adamw-tiny", AgainstPeer(AdamW, TORCH_FUSED, TINY, device), must=1.0),
        Case("adamw-clipped", AgainstPeer(CLIPPED_ADAMW, TORCH_CLIPPED, GPT2, device)),
        Case("automagic4", automagic4(GPT2, device)),
        Case("adafactor", AgainstPeer(Adafactor, TORCH_ADAFACTOR, GPT2, device)),
        # Last, because bitsandbytes ends the process on a CUDA error.
        Case("adamw8bit", AgainstPeer(AdamW8bit, BNB_ADAMW_8BIT, GPT2, device), must=2),
    )
    return cases if device.is_gpu else tuple(Case(case.name, case.method) for case in cases)
