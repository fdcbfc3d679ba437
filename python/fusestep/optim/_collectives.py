"""Carries out a step's collectives with `torch.distributed`."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from fusestep.optim import _paging, _tensors

if TYPE_CHECKING:
    from fusestep._native import View


class Collectives:
    """The runtime calls all but `team`, on memory of its own or of the parameters."""

    def __init__(self) -> None:
        self._teams: list[dist.ProcessGroup] = []

    def team(self, group: dist.ProcessGroup) -> int:
        if group not in self._teams:
            self._teams.append(group)
        return self._teams.index(group)

    def fill(self, view: View, value: float) -> None:
        _borrow(view).fill_(value)

    def all_reduce(self, view: View, combine: int, team: int) -> None:
        operation = (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN)[combine]
        dist.all_reduce(_borrow(view), operation, self._teams[team])

    def deliver(self, messages: list[tuple[View, int, int]]) -> None:
        rank = dist.get_rank()
        own: tuple[list[torch.Tensor], list[torch.Tensor]] = [], []
        operations, arrivals = [], []
        tags: collections.Counter[tuple[int, int]] = collections.Counter()
        for view, peer, incoming in messages:
            tensor = _borrow(view)
            if peer == rank:
                own[incoming].append(tensor)
                continue
            dense = tensor.contiguous()
            if incoming and dense is not tensor:
                arrivals.append((tensor, dense))
            tags[peer, incoming] += 1
            transfer = dist.irecv if incoming else dist.isend
            operations.append(dist.P2POp(transfer, dense, peer, tag=tags[peer, incoming]))

        requests = dist.batch_isend_irecv(operations) if operations else []
        for source, target in zip(*own, strict=True):
            target.copy_(source)
        for request in requests:
            request.wait()
        for tensor, dense in arrivals:
            tensor.copy_(dense)


def _borrow(view: View) -> torch.Tensor:
    address, number, shape, strides, gpu = view
    dtype = _tensors.DTYPES[number]
    strides = strides or torch.empty(shape, device="meta").stride()
    reach = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    span = _paging.Span(address, reach * dtype.itemsize)
    return span.as_bytes(None if gpu < 0 else gpu).view(dtype).as_strided(shape, strides)
