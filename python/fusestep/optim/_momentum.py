"""Momentum buffers, as torch.optim keeps them."""

from typing import Any

from fusestep.optim import _tensors
from fusestep.optim._base import FusedOptimizer
from fusestep.optim._engine import Engine, Entry
from fusestep.optim._settings import Group


def with_buffer(group: Group) -> Group:
    """A group without momentum keeps no buffer."""
    return group | {"buffered": bool(group.get("momentum", 0) != 0)}


class WithMomentum(FusedOptimizer):
    """Its only state is the buffer of `common/momentum.mlir`."""

    _original_counts_steps = False

    def _translate(self, group: Group) -> Group:
        return with_buffer(group)

    def _provide(self, engine: Engine, index: int) -> Entry:
        slot = engine.slots[index]
        fresh = "momentum_buffer" not in self.state.get(slot.tensor, {})
        entry = super()._provide(engine, index)
        # Torch leaves a new buffer's first gradient undamped, however late momentum begins. The
        # spec does that at step 1, so where it matters the count starts again.
        if fresh and "momentum_buffer" in entry and self.param_groups[slot.group].get("dampening"):
            entry["step"] = _tensors.new_state(slot.tensor, engine.layout(index)["step"])
        return entry

    def _upgrade(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        # The originals count no steps, and may hold None for a buffer.
        state: dict[Any, Entry] = {
            key: {} if entry.get("momentum_buffer", 0) is None else {"step": 1} | entry
            for key, entry in checkpoint["state"].items()
            if entry
        }
        return checkpoint | {"state": state}
