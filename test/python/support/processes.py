"""Fresh processes, for tests of what a process remembers."""

import hashlib
import multiprocessing
from contextlib import ExitStack

import torch

from support.checks import snapshot

# Only turns a hang into a failure; no test depends on being fast.
TIMEOUT = 300

# The server pays for importing torch once. It never loads fusestep, so its children start with no
# kernel in memory.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "torch", "torch._dynamo"])


def _report(connection, function, arguments):
    connection.send(function(*arguments))


def run_many(count, function, *arguments):
    """Call `function` in `count` processes at once, and return (exit code, result) for each."""
    with ExitStack() as cleanup:
        children = []
        for _ in range(count):
            receiver, sender = _CONTEXT.Pipe(duplex=False)
            child = _CONTEXT.Process(target=_report, args=(sender, function, arguments))
            child.start()
            cleanup.callback(child.kill)
            cleanup.callback(receiver.close)
            sender.close()
            children.append((child, receiver))
        outcomes = []
        for child, receiver in children:
            child.join(TIMEOUT)
            assert child.exitcode is not None, "the process hangs"
            outcomes.append((child.exitcode, receiver.recv() if child.exitcode == 0 else None))
        return outcomes


def run(function, *arguments):
    """Call `function` in a fresh process, which must end cleanly, and return its result."""
    [(exit_code, result)] = run_many(1, function, *arguments)
    assert exit_code == 0
    return result


def barrier(count):
    return _CONTEXT.Barrier(count, timeout=TIMEOUT)


def digest(optimizer):
    """A hash of every weight and its state, small enough to pass between processes."""
    total = hashlib.sha256()
    for entry in snapshot(optimizer):
        for name in sorted(entry):
            total.update(entry[name].cpu().flatten().view(torch.uint8).numpy().tobytes())
    return total.hexdigest()
