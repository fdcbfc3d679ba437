"""Checkpoints that earlier releases wrote still open, and mean what they meant."""

import pytest
import torch

from support import kept
from support.checks import WEIGHT_ERROR, assert_identical, states
from support.tensors import exact, parameters_of


def test_every_rule_and_format_has_one():
    missing = [path.name for path in kept.wanted() if not path.exists()]
    assert not missing, "run test/python/add_checkpoints.py"


@pytest.mark.parametrize("path", sorted(kept.FOLDER.glob("*.pt")), ids=lambda path: path.stem)
def test_it_opens_and_continues(path):
    record = torch.load(path, weights_only=True)
    optimizer = kept.resume(path, record["checkpoint"])
    saved = record["checkpoint"]["state"]
    for index, entry in enumerate(states(optimizer)):
        want = {name: t for name, t in saved[index].items() if not name.startswith("fusestep_")}
        if path.stem == "prodigy-f16":
            want = {name: t.float() if t.dtype == torch.half else t for name, t in want.items()}
        assert_identical({name: t.cpu() for name, t in entry.items()}, want)

    moves, pooled = kept.next_moves(optimizer)
    # Arithmetic may round otherwise than it did, but a misread state would show at once.
    size = torch.cat([exact(param).flatten() for param in parameters_of(optimizer)]).norm()
    assert (moves - record["moves"]).norm() <= 1e-4 * record["moves"].norm() + WEIGHT_ERROR * size
    assert pooled == [pytest.approx(group, rel=1e-4, abs=0) for group in record["pooled"]]
