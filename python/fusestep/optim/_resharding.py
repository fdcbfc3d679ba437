"""Readies state that was saved with sharding for a weight without, and the other way round.

Blocks and packed bits run through a plain tensor, and restart at each slice of a DTensor.
"""

import torch

from fusestep._rule import Rule
from fusestep.optim import _shards, _state, _tensors
from fusestep.optim._engine import Entry
from fusestep.optim._tensors import Layout


def is_in_place(entry: Entry, weight: torch.Tensor) -> bool:
    """Whether this rank can load the entry without the others."""
    ours = _shards.spread_of(weight)
    spreads = filter(None, map(_shards.spread_of, entry.values()))
    return all(
        ours is not None and spread.mesh == ours.mesh and ours.may_hold(spread)
        for spread in spreads
    )


def adapt(rule: Rule, entry: Entry, layout: Layout, shape: torch.Size, *, windows: bool) -> Entry:
    """`shape` is the weight's. What does not fit either way is left to be refused."""
    entry = dict(entry)
    for state in rule.states:
        buffers = _state.buffers_of(rule, state, entry)
        held = {name: item for name, item in buffers.items() if torch.is_tensor(item)}
        if state.window:
            needs = _state.buffers_of(rule, state, layout)
            entry |= _adapt_window(state.name, held, needs, shape) if windows and needs else {}
        elif any(name != state.name and scales.ndim == 1 for name, scales in held.items()):
            # Torch spreads a full checkpoint like the template, which cuts through such blocks.
            entry |= {name: _shards.part_of(item, None) for name, item in held.items()}
    return entry


def _adapt_window(name: str, held: Entry, needs: Layout, shape: torch.Size) -> Entry:
    """Bits past a window's last whole byte have a packed plane each, or else share one byte."""
    planes = [f"{name}_bit{k}" for k in range(7)]
    had, wanted = ([key for key in planes if key in keys] for keys in (held, needs))
    last = f"{name}_{len(needs) - (len(wanted) or 1)}"
    if any(t.dtype != torch.uint8 or _tensors.obstacle(t) for t in held.values()):
        return {}
    if wanted and last in held and held[last].shape == shape:
        byte = _whole(held[last])
        return {key: _pack(byte >> k & 1, needs[key].shape) for k, key in enumerate(wanted)}
    if not all(tuple(held[key].shape) in _packed_shapes(shape) for key in had):
        return {}
    if not wanted:
        bits = [_unpack(held[key], shape) << planes.index(key) for key in had]
        return {last: torch.stack(bits).sum(0, dtype=torch.uint8)} if bits else {}
    stale = [key for key in had if key in needs and held[key].shape != needs[key].shape]
    return {key: _pack(_unpack(held[key], shape), needs[key].shape) for key in stale}


def _packed_shapes(shape: torch.Size) -> list[tuple[int, ...]]:
    """Through the tensor, and by slices."""
    return [(-(-shape.numel() // 8),), (*shape[:1], -(-shape[1:].numel() // 8))]


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return _shards.part_of(tensor, None).cpu()


def _shifts() -> torch.Tensor:
    return torch.arange(8, dtype=torch.uint8, device="cpu")


def _unpack(plane: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    bits = (_whole(plane).unsqueeze(-1) >> _shifts()).flatten(-2) & 1
    return bits[..., : shape[plane.ndim - 1 :].numel()].reshape(shape)


def _pack(bits: torch.Tensor, packed: tuple[int, ...]) -> torch.Tensor:
    bits = bits.flatten(len(packed) - 1)
    bits = torch.nn.functional.pad(bits, (0, -bits.shape[-1] % 8))
    return (bits.reshape(*packed, 8) << _shifts()).sum(-1, dtype=torch.uint8)
