"""The rows for rules with matrix products: Muon and GaLore."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.methods import AgainstPeer
from bench.peers import Peer
from bench.workloads import GPT2, Workload, gradient
from fusestep.optim import GaLoreAdamW, Muon

# The embeddings come first.
HIDDEN = Workload([shape for shape in GPT2.shapes[2:] if len(shape) == 2])
HIDDEN_BF16 = replace(HIDDEN, dtype=torch.bfloat16)

# The first step, which is not timed, is then the only one to refresh.
NEVER = 10**9


class EagerGaLore(Optimizer):
    """GaLoreAdamW with its defaults, in tensor code that works in place wherever it can."""

    LR, EPS, WEIGHT_DECAY, RANK, SCALE = 1e-3, 1e-8, 1e-2, 128, 0.25
    BETAS = (0.9, 0.999)

    def __init__(self, params: list[Tensor], update_proj_gap: int) -> None:
        super().__init__(params, {})
        self._gap, self._steps = update_proj_gap, 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self._steps += 1
        for param in self.param_groups[0]["params"]:
            state, grad = self.state[param], gradient(param)
            param.mul_(1 - self.LR * self.WEIGHT_DECAY)
            if param.ndim != 2 or min(param.shape) <= self.RANK:
                param.sub_(self._adam(state, grad), alpha=self.LR)
                continue
            tall = param.shape[0] >= param.shape[1]
            if (self._steps - 1) % self._gap == 0:
                left, _, right = torch.linalg.svd(grad, full_matrices=False)
                state.clear()
                state["basis"] = (left[:, : self.RANK] if tall else right[: self.RANK]).contiguous()
            basis = state["basis"]
            if tall:
                move = basis @ self._adam(state, basis.T @ grad)
            else:
                move = self._adam(state, grad @ basis.T) @ basis
            param.sub_(move, alpha=self.LR * self.SCALE)

    def _adam(self, state: dict[str, Tensor], grad: Tensor) -> Tensor:
        if "first" not in state:
            state.update(first=torch.zeros_like(grad), second=torch.zeros_like(grad))
        beta1, beta2 = self.BETAS
        first = state["first"].lerp_(grad, 1 - beta1)
        second = state["second"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        root = (second / (1 - beta2**self._steps)).sqrt_().add_(self.EPS)
        return (first / (1 - beta1**self._steps)).div_(root)


def muon(workload: Workload = HIDDEN) -> AgainstPeer:
    """Both sides iterate in bf16, whatever the weights' type."""
    return AgainstPeer(Muon, Peer("torch Muon", lambda params: torch.optim.Muon(params)), workload)


def galore(*, refreshing: bool, workload: Workload = GPT2) -> AgainstPeer:
    gap = 1 if refreshing else NEVER
    peer = Peer("eager GaLore", partial(EagerGaLore, update_proj_gap=gap))
    return AgainstPeer(partial(GaLoreAdamW, update_proj_gap=gap), peer, workload)
