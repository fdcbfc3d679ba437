"""DTensors: how one is spread over ranks, and this rank's part of it."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, cast

import torch
import torch.distributed as dist

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Placement


def is_distributed(tensor: object) -> TypeGuard[DTensor]:
    # The import is slow, and whoever has made a DTensor has done it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part, sharing its memory."""
    if not is_distributed(tensor):
        return tensor
    part = tensor._local_tensor
    # The result of a collective may still be on its way.
    return cast(torch.Tensor, part.wait()) if hasattr(part, "wait") else part


class Cut(NamedTuple):
    """A dimension of a mesh that divides an axis."""

    axis: int
    mesh_dim: int


class Spread(NamedTuple):
    """The layout of a DTensor."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"a DTensor of shape {self.shape} with placements {self.placements} on {self.mesh}"

    def place(self, mesh_dim: int) -> tuple[int, int]:
        """The number of ranks along a dimension of the mesh, and this one's place among them."""
        return self.mesh.size(mesh_dim), self.mesh.get_local_rank(mesh_dim)

    def may_hold(self, state: Spread) -> bool:
        """Whether a weight that is spread like this may have such state."""
        pairs = zip(self.placements, state.placements, strict=True)
        return state.mesh == self.mesh and all(p == q or q.is_replicate() for p, q in pairs)

    def cuts(self) -> list[Cut]:
        """In the order in which they divide the tensor."""
        if self.mesh.get_coordinate() is None:
            raise NotImplementedError("is on a mesh that this rank is not part of")
        cuts: list[Cut] = []
        # Under FSDP2, a weight that tensor parallelism has divided is divided again along the same
        # axis, by an earlier dimension of the mesh. Its `split_factor` counts the parts before.
        for mesh_dim, placement in reversed(list(enumerate[Any](self.placements))):
            if placement.is_replicate():
                continue
            if type(placement).__name__ not in ("Shard", "_StridedShard"):
                raise NotImplementedError(
                    f"has the placement {placement!r}; expected Shard or Replicate"
                )
            cut = Cut(placement.dim, mesh_dim)
            parts = getattr(placement, "split_factor", 1)
            cuts.insert(self._count_before(cuts, cut, parts), cut)
        return cuts

    def _count_before(self, later: list[Cut], cut: Cut, parts: int) -> int:
        for count in range(len(later) + 1):
            sizes = (self.mesh.size(c.mesh_dim) for c in later[:count] if c.axis == cut.axis)
            if math.prod(sizes) == parts:
                return count
        raise NotImplementedError(
            f"has shape {self.shape} and placements {self.placements}, which give a rank several "
            "pieces of an axis"
        )

    def peers(self) -> tuple[int, ...]:
        """The ranks that hold the parts, in row-major order of the cuts."""
        dims = [cut.mesh_dim for cut in self.cuts()]
        others = [dim for dim in range(self.mesh.ndim) if dim not in dims]
        ranks = self.mesh.mesh
        # Parts go by the order of a process group, which need not be that of the mesh.
        for dim in range(self.mesh.ndim):
            line = [*(ranks == dist.get_rank()).nonzero()[0].tolist()]
            line[dim] = slice(None)
            members = dist.get_process_group_ranks(self.mesh.get_group(dim))
            order = list(map(ranks[tuple(line)].tolist().index, members))
            ranks = ranks[(slice(None),) * dim + (order,)]
        place = tuple(self.mesh.get_local_rank(dim) for dim in others)
        return tuple(ranks.permute(*others, *dims)[place].flatten().tolist())

    def of_state(self, shape: tuple[int, ...], bits: int) -> Spread:
        """That of a state which the cuts with these bits divide, and the rest repeat."""
        from torch.distributed.tensor import Replicate

        kept = {cut.mesh_dim for i, cut in enumerate(self.cuts()) if bits >> i & 1}
        placements: list[Any] = [
            p if dim in kept else Replicate() for dim, p in enumerate(self.placements)
        ]
        for placement in placements:
            # Torch would look for the parts of such an axis in other places than FSDP2 puts them.
            parts = getattr(placement, "split_factor", 1)
            length = shape[placement.dim] if parts > 1 else 0
            if length % parts and length != self.shape[placement.dim]:
                raise NotImplementedError(
                    f"has shape {shape}; under {placement!r}, expected a multiple of {parts} along "
                    f"axis {placement.dim}"
                )
        return Spread(self.mesh, tuple(placements), shape)

    def join(self, part: torch.Tensor) -> torch.Tensor:
        """A DTensor over this rank's part, which stays on its device."""
        from torch.distributed.tensor import DTensor
        from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

        whole = torch.empty(self.shape, device="meta")
        meta = TensorMeta(whole.shape, whole.stride(), part.dtype)
        spec = DTensorSpec(self.mesh, self.placements, meta)
        return DTensor(part, spec, requires_grad=False)

    def part_shape(self) -> tuple[int, ...]:
        return tuple(self.narrow(torch.empty(self.shape, device="meta")).shape)

    def narrow(self, tensor: torch.Tensor) -> torch.Tensor:
        """This rank's part of a whole plain tensor."""
        for axis, mesh_dim in self.cuts():
            length, (members, member) = tensor.shape[axis], self.place(mesh_dim)
            share = -(-length // members)
            start = min(length, share * member)
            tensor = tensor.narrow(axis, start, min(share, length - start))
        return tensor


def spread_of(tensor: object) -> Spread | None:
    if not is_distributed(tensor):
        return None
    return Spread(tensor.device_mesh, tuple(tensor.placements), tuple(tensor.shape))


def part_of(tensor: torch.Tensor, spread: Spread | None) -> torch.Tensor:
    """What this rank would have of a tensor that was spread so, or plain. Ranks may confer."""
    if is_distributed(tensor):
        if spread and tensor.device_mesh == spread.mesh:
            if tuple(tensor.placements) != spread.placements:
                tensor = tensor.redistribute(placements=spread.placements)
            return local(tensor)
        tensor = tensor.full_tensor()
    return spread.narrow(tensor) if spread else tensor
