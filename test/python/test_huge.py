"""A tensor that really has more than 2^31 elements."""

import gc
import os

import pytest
import torch

from support.table import ADAMW
from support.tensors import DEVICE


@pytest.fixture
def free_bytes(request):
    """The device's free memory, with torch's cache given back before and after the test."""
    if DEVICE.type == "cpu":
        if not request.config.getoption("huge"):
            pytest.skip("takes up to 17 GB: needs --huge")
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return
    gc.collect()
    torch.cuda.empty_cache()
    yield torch.cuda.mem_get_info()[0]
    gc.collect()
    torch.cuda.empty_cache()


@pytest.mark.parametrize(("fmt", "state_bytes"), [("bf16", 4), ("dynamic8", 2)])
def test_more_elements_than_31_bits_can_count(fmt, state_bytes, free_bytes):
    size = 2**31 + 1
    needed = size * (2 + 2 + state_bytes) + 2**30
    if free_bytes < needed:
        pytest.skip(f"needs {needed >> 30} GiB of free memory")

    def stepped(count):
        param = torch.full((count,), 0.125, dtype=torch.bfloat16, device=DEVICE)
        param.grad = torch.full_like(param, 0.5)
        param.grad[-1] = -2.0
        optimizer = ADAMW.build([param], state_format=fmt, min_8bit_size=1)
        optimizer.step()
        optimizer.step()
        return {"weight": param, **optimizer.state[param]}

    def summary(tensor):
        """The range of all but the last element, and the last; in pieces, to need no memory."""
        ends = [end.item() for piece in tensor[:-1].split(2**28) for end in piece.aminmax()]
        return set(ends), tensor[-1].item()

    # Both tensors are whole, uniform blocks followed by a block of one element.
    got, want = stepped(size), stepped(257)
    assert want["weight"][0] < 0.125 < want["weight"][-1]
    assert got.pop("step") == want.pop("step") == 2
    assert {k: summary(v) for k, v in got.items()} == {k: summary(v) for k, v in want.items()}
