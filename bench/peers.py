"""The optimizers that fusestep is measured against, each with its fastest settings.

Third-party packages are imported on use, so that a row needs only its own peer.
"""

import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.workloads import OptimizerFactory, gradient

MAX_GRAD_NORM = 1.0


@dataclass(frozen=True)
class Peer:
    label: str
    create: OptimizerFactory


def _bitsandbytes(name: str) -> Peer:
    def create(params: list[Tensor]) -> Optimizer:
        import bitsandbytes

        optimizer: Optimizer = getattr(bitsandbytes.optim, name)(params)
        return optimizer

    return Peer(f"bitsandbytes {name}", create)


def _deepspeed_cpu_adam(params: list[Tensor]) -> Optimizer:
    # The op is built on first use, by a ninja that may sit in an unactivated environment.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    # DeepSpeed logs to standard output, where the table goes.
    with contextlib.redirect_stdout(sys.stderr):
        from deepspeed.ops.adam import DeepSpeedCPUAdam
        from deepspeed.ops.op_builder import CPUAdamBuilder

        builder = CPUAdamBuilder()
        flags = builder.cxx_args()
        # It falls back to scalar code if it cannot identify the CPU, which would flatter us.
        if "-fopenmp" not in flags or "-D__SCALAR__" in flags:
            raise RuntimeError(f"DeepSpeed's op lacks SIMD or OpenMP: {' '.join(flags)}")
        builder.load(verbose=False)
        optimizer: Optimizer = DeepSpeedCPUAdam(params)
    return optimizer


def _clipped_fused_adamw(params: list[Tensor]) -> Optimizer:
    def clip(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(params, MAX_GRAD_NORM, foreach=True)

    optimizer = TORCH_FUSED.create(params)
    optimizer.register_step_pre_hook(clip)
    return optimizer


def _torchao_adamw_8bit(params: list[Tensor]) -> Optimizer:
    from torchao.optim import AdamW8bit

    optimizer: Optimizer = AdamW8bit(params)
    return optimizer


def _timm_lamb(params: list[Tensor]) -> Optimizer:
    from timm.optim.lamb import Lamb

    optimizer: Optimizer = Lamb(params, foreach=params[0].is_cuda)
    return optimizer


class CompiledAdEMAMix(Optimizer):
    """AdEMAMix in tensor code under `torch.compile`.

    One graph serves every tensor and step: tensors are flattened, their length is dynamic, and
    the bias corrections are inputs. Tracing the whole list would take far longer to compile.
    """

    LR, ALPHA, EPS, WEIGHT_DECAY = 1e-3, 5.0, 1e-8, 1e-2
    BETAS = (0.9, 0.999, 0.9999)

    def __init__(self, params: list[Tensor]) -> None:
        super().__init__(params, {})
        self._steps = 0
        self._update = torch.compile(self._rule, fullgraph=True, dynamic=True)
        # `.data` hides the shape behind a view, for which Dynamo would compile again.
        self._operands = [
            (
                param.view(-1).data,
                gradient(param).view(-1).data,
                *(torch.zeros(param.numel()) for _ in self.BETAS),
            )
            for param in params
        ]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self._steps += 1
        beta1, beta2, _ = self.BETAS
        fast_scale = torch.tensor(1 / (1 - beta1**self._steps))
        root_scale = torch.tensor((1 - beta2**self._steps) ** -0.5)
        for operands in self._operands:
            self._update(*operands, fast_scale, root_scale)

    def _rule(self, *operands: Tensor) -> None:
        weight, grad, fast, slow, square, fast_scale, root_scale = operands
        beta1, beta2, beta3 = self.BETAS
        fast.mul_(beta1).add_((1 - beta1) * grad)
        slow.mul_(beta3).add_((1 - beta3) * grad)
        square.mul_(beta2).add_((1 - beta2) * grad * grad)
        move = (fast * fast_scale + self.ALPHA * slow) / (square.sqrt() * root_scale + self.EPS)
        weight.sub_(self.LR * (move + self.WEIGHT_DECAY * weight))


TORCH_FUSED = Peer("torch fused AdamW", lambda params: torch.optim.AdamW(params, fused=True))
TORCH_CLIPPED = Peer("clip_grad_norm_, torch fused AdamW", _clipped_fused_adamw)
TORCH_ADAFACTOR = Peer(
    "torch Adafactor", lambda params: torch.optim.Adafactor(params, foreach=params[0].is_cuda)
)
TORCHAO_ADAMW_8BIT = Peer("torchao AdamW8bit", _torchao_adamw_8bit)
TIMM_LAMB = Peer("timm Lamb", _timm_lamb)
TORCH_COMPILE = Peer("torch.compile", CompiledAdEMAMix)
DEEPSPEED = Peer("DeepSpeedCPUAdam", _deepspeed_cpu_adam)
BNB_ADEMAMIX = _bitsandbytes("AdEMAMix")
BNB_ADAMW_8BIT = _bitsandbytes("AdamW8bit")
BNB_ADEMAMIX_8BIT = _bitsandbytes("AdEMAMix8bit")
