"""The checkpoints that are kept for later releases to open: one of each rule and format."""

import math
from pathlib import Path

import torch

from support import everything
from support.tensors import DEVICE, DTYPES, exact, parameter, parameters_of

FOLDER = Path(__file__).parents[1] / "data" / "checkpoints"

_SAVED_AFTER = 4


def wanted():
    return [FOLDER / f"{rule}-{fmt}.pt" for rule, fmt in everything.PAIRS]


def _pattern(shape, seed):
    """Of full rank, and unlike a random generator the same in every version of torch."""
    index = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return torch.sin(index**2 * (0.37 + seed)).reshape(shape).to(DEVICE, torch.float32)


def _build(path, **keywords):
    rule, fmt = path.stem.split("-")
    # Codes must reach into a second block, to pin the size of one.
    shapes = everything.shapes_for(rule, [(3, 6 if fmt in DTYPES else 88), (6,)])
    params = [parameter(0.1 * _pattern(shape, -1)) for shape in shapes]
    return everything.build(rule, params, **keywords)


def _step(optimizer, number):
    everything.step(optimizer, [_pattern(p.shape, number) for p in parameters_of(optimizer)])


def resume(path, checkpoint):
    """A new optimizer, which has the format only from the checkpoint."""
    optimizer = _build(path)
    optimizer.load_state_dict(checkpoint)
    return optimizer


def next_moves(optimizer):
    """How far one more step moves each weight, and the groups' own state after it."""
    params = parameters_of(optimizer)
    before = list(map(exact, params))
    _step(optimizer, _SAVED_AFTER)
    moves = torch.cat([(exact(p) - old).flatten() for p, old in zip(params, before, strict=True)])
    pooled = [
        {name: value.item() for name, value in group.items() if torch.is_tensor(value)}
        for group in optimizer.param_groups
    ]
    return moves.float(), pooled


def record(path):
    optimizer = _build(path, state_format=path.stem.split("-")[1])
    for number in range(_SAVED_AFTER):
        _step(optimizer, number)
    checkpoint = optimizer.state_dict()
    moves, pooled = next_moves(resume(path, checkpoint))
    torch.save({"checkpoint": checkpoint, "moves": moves, "pooled": pooled}, path)
