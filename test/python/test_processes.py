"""Threads, forks and neighbouring libraries."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import processes
from support.checks import assert_identical, snapshot
from support.table import EVERY_RULE, GALORE, MATRIX_RULES, MUON, RULES, all_but
from support.tensors import set_gradients, train, weights

pytestmark = pytest.mark.host_only

# Enough work for any runtime to share among threads, in pieces that do not divide evenly.
LARGE = [(300_007,), (5,), (257, 129), (1031, 257), (9001, 3, 3)]


def large_weights(row):
    # A product for each of thousands of small matrices would take seconds.
    return weights(LARGE[1:-1] if row.is_matrix_rule else LARGE)


# Matrix products repeat only for one number of threads.
@pytest.mark.rules(all_but(*MATRIX_RULES))
def test_the_thread_count_changes_no_bit(stored_rule):
    results = []
    for counts in ([1, 1], [2, 2], [7, 3]):
        optimizer = stored_rule.build(weights(LARGE))
        for step, count in enumerate(counts):
            set_gradients(optimizer.param_groups[0]["params"], step)
            torch.set_num_threads(count)
            optimizer.step()
            torch.set_num_threads(1)
        results.append(snapshot(optimizer))
    assert_identical(results[1:], [results[0]] * 2)


def test_two_threads_with_an_optimizer_each(stored_rule):
    torch.set_num_threads(2)

    def work(lr, wait=lambda: None):
        params = large_weights(stored_rule)
        set_gradients(params)
        optimizer = stored_rule.build(params, lr=lr)
        for _ in range(10):
            wait()
            optimizer.step()
        return snapshot(optimizer)

    together = threading.Barrier(2, timeout=processes.TIMEOUT)
    with ThreadPoolExecutor(2) as pool:
        got = list(pool.map(work, [0.01, 0.02], [together.wait] * 2))
    assert_identical(got, [work(0.01), work(0.02)])


def step_fork_step(rows):
    """The digests of a child and its parent that each take one more step."""
    torch.set_num_threads(2)
    optimizers = [train(row.build(large_weights(row)), 1) for row in rows]

    def step_all():
        for optimizer in optimizers:
            optimizer.step()
        # torch's own thread pool does not survive a fork, so the digest must keep out of it.
        torch.set_num_threads(1)
        return " ".join(processes.digest(optimizer) for optimizer in optimizers)

    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(processes.TIMEOUT // 2)
            os.write(write_end, step_all().encode())
        finally:
            os._exit(0)
    os.close(write_end)
    os.waitpid(child, 0)
    return os.read(read_end, 4096).decode(), step_all()


def test_step_fork_step(request):
    rows = EVERY_RULE if request.config.getoption("exhaustive") else [*RULES, MUON, GALORE]
    in_child, in_parent = processes.run(step_fork_step, rows)
    assert in_child == in_parent


USE_FUSESTEP = """
import torch, fusestep.optim
weight = torch.ones(3)
weight.grad = torch.ones(3)
fusestep.optim.SGD([weight], lr=0.25).step()
print(weight.tolist())
"""

# Triton carries an LLVM and an MLIR of its own; making a context runs them.
USE_TRITON = """
from triton._C.libtriton import ir, llvm
ir.load_dialects(ir.context())
llvm.init_targets()
"""


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize(
    "script",
    [USE_TRITON + USE_FUSESTEP, "import fusestep.optim" + USE_TRITON + USE_FUSESTEP],
    ids=["triton first", "fusestep first"],
)
def test_compiling_beside_triton(script, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"FUSESTEP_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=processes.TIMEOUT,
    )
    assert (result.returncode, result.stdout) == (0, "[0.75, 0.75, 0.75]\n"), result.stderr
