"""Ranks, which are real processes that talk over loopback."""

import datetime
import os
import tempfile
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from support import processes


def _rank(folder, count, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), count)
    rank, timeout = store.add("rank", 1) - 1, datetime.timedelta(seconds=processes.TIMEOUT / 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=timeout)
    try:
        # A file, since a pipe holds little and passes tensors only while their process lives.
        torch.save(function(*arguments), folder / f"{rank}.pt")
    except (Exception, pytest.fail.Exception):
        (folder / f"{rank}.txt").write_text(f"rank {rank}: {traceback.format_exc()}")
    else:
        dist.barrier()
        dist.destroy_process_group()


def run(count, function, *arguments):
    """Call `function` in each process of a new gloo group, and return the results by rank."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        outcomes = processes.run_many(count, _rank, folder, count, function, arguments)
        if failures := sorted(folder.glob("*.txt")):
            pytest.fail("\n".join(path.read_text() for path in failures), pytrace=False)
        assert [exit_code for exit_code, _ in outcomes] == [0] * count
        return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(count)]
