"""Runs a rule on DTensors and on plain tensors, with the same gradients."""

from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, distribute_tensor

from fusestep.optim import _devices
from support import devices, ranks, standin
from support.checks import snapshot
from support.table import Row
from support.tensors import gradient, parameters_of, weights


@dataclass(frozen=True)
class Case:
    row: Row
    shapes: list
    placements: list
    """For each shape, or None for a plain tensor."""
    dtype: torch.dtype = torch.float32
    steps: int = 4
    keywords: dict = field(default_factory=dict)

    def build(self, mesh=None):
        params = weights(self.shapes, self.dtype)
        if mesh is not None:
            pairs = zip(params, self.placements, strict=True)
            params = [torch.nn.Parameter(spread(p.detach(), mesh, each)) for p, each in pairs]
        return self.row.build(params, **self.keywords)

    def train(self, mesh=None):
        optimizer = self.build(mesh)
        for step in range(self.steps):
            give_gradients(optimizer, step)
            optimizer.step()
        return optimizer


def spread(whole, mesh, placements):
    if placements is None:
        return whole
    return distribute_tensor(whole.clone(), mesh, placements, src_data_rank=None)


def give_gradients(optimizer, step):
    for index, param in enumerate(parameters_of(optimizer)):
        whole = gradient(param.shape, step, index).to(param.dtype)
        sharded = isinstance(param, DTensor)
        param.grad = spread(whole, param.device_mesh, param.placements) if sharded else whole


def gathered(optimizer):
    """A snapshot of whole tensors. It takes replicated ones from this rank alone."""
    return [
        {name: t.full_tensor() if isinstance(t, DTensor) else t for name, t in entry.items()}
        for entry in snapshot(optimizer)
    ]


def _enter(device, shape, cases, extra):
    devices.UNDER_TEST = device
    if device == "standin":
        _devices.active = standin.StandinDevices()
    mesh = init_device_mesh("cpu", shape)
    # What a replica has drawn must not matter.
    torch.manual_seed(dist.get_rank())
    # Building compiles, so the ranks share that out.
    for case in list(cases.values())[dist.get_rank() :: dist.get_world_size()]:
        case.build(mesh)
    dist.barrier()
    results = {name: gathered(case.train(mesh)) for name, case in cases.items()}
    return results | {function.__name__: function(mesh) for function in extra}


def run(shape, cases, extra=()):
    """By rank, each case's snapshot and each extra function's result, on a mesh of this shape."""
    count = torch.Size(shape).numel()
    return ranks.run(count, _enter, devices.UNDER_TEST, shape, cases, extra)
