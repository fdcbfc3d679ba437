"""Whatever is in the disk cache, the worst outcome is a compilation."""

import os
import resource
import shutil
import signal

import pytest

from support import processes
from support.table import ELEMENTWISE
from support.tensors import train, weights

pytestmark = pytest.mark.host_only

DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: bytes(reversed(data)),
    "header intact": lambda data: data[:256] + bytes(byte ^ 0x55 for byte in data[256:]),
    "one bit": lambda data: data[:-300] + bytes([data[-300] ^ 1]) + data[-299:],
}


def train_every_rule():
    return [processes.digest(train(row.build(weights()), 2)) for row in ELEMENTWISE]


def train_with_cache(directory, start_together=None):
    os.environ["FUSESTEP_CACHE_DIR"] = str(directory)
    if start_together:
        start_together.wait()
    return train_every_rule()


def train_with_little_space(directory, on_overflow):
    """Any write past the first bytes of a file fails, or kills the process."""
    signal.signal(signal.SIGXFSZ, on_overflow)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    return train_with_cache(directory)


def train_without_privilege(directory):
    """Root may write anywhere. Another user may not reach the directory by its whole path."""
    os.chdir(directory)
    if os.geteuid() == 0:
        # Whatever is imported on first use must be read before.
        ELEMENTWISE[0].build([{"params": []}])
        os.seteuid(65534)
    return train_with_cache(".")


def train_with_xdg_cache(directory):
    os.environ.pop("FUSESTEP_CACHE_DIR", None)
    os.environ["XDG_CACHE_HOME"] = os.environ["HOME"] = str(directory)
    return train_every_rule()


def listing(directory):
    """Changes whenever a file is added, rewritten or replaced."""
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.iterdir()
    }


@pytest.fixture(scope="module")
def want():
    return train_every_rule()


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory, want):
    directory = tmp_path_factory.mktemp("filled") / "not" / "made" / "yet"
    assert processes.run(train_with_cache, directory) == want
    assert listing(directory)
    return directory


@pytest.fixture
def cache(filled_cache, tmp_path):
    return shutil.copytree(filled_cache, tmp_path / "cache")


def test_a_second_process_compiles_nothing(cache, want):
    before = listing(cache)
    assert processes.run(train_with_cache, cache) == want
    assert listing(cache) == before


def test_the_default_is_the_xdg_cache(filled_cache, tmp_path, want):
    assert processes.run(train_with_xdg_cache, tmp_path) == want
    names = {path.name for path in (tmp_path / "fusestep").rglob("*") if path.is_file()}
    assert names == listing(filled_cache).keys()


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_replaced(cache, want, damage):
    damaged = {path: damage(path.read_bytes()) for path in cache.iterdir()}
    for path, data in damaged.items():
        path.write_bytes(data)
    assert processes.run(train_with_cache, cache) == want
    assert [path for path, data in damaged.items() if path.read_bytes() == data] == []


def test_a_sound_kernel_under_the_wrong_name_is_not_run(cache, want):
    paths = sorted(cache.iterdir())
    contents = [path.read_bytes() for path in paths]
    for path, data in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(data)
    assert processes.run(train_with_cache, cache) == want


def test_killed_during_a_write(tmp_path, want):
    [(exit_code, _)] = processes.run_many(1, train_with_little_space, tmp_path, signal.SIG_DFL)
    assert exit_code == -signal.SIGXFSZ
    assert processes.run(train_with_cache, tmp_path) == want


def test_a_full_disk(tmp_path, want):
    assert processes.run(train_with_little_space, tmp_path, signal.SIG_IGN) == want
    assert listing(tmp_path) == {}


def test_a_read_only_directory(tmp_path, want):
    tmp_path.chmod(0o555)
    assert processes.run(train_without_privilege, tmp_path) == want
    assert listing(tmp_path) == {}


def test_a_directory_that_cannot_be_made(tmp_path, want):
    (tmp_path / "file").touch()
    assert processes.run(train_with_cache, tmp_path / "file" / "cache") == want


def test_eight_processes_fill_one_cache(filled_cache, tmp_path, want):
    outcomes = processes.run_many(8, train_with_cache, tmp_path, processes.barrier(8))
    assert outcomes == [(0, want)] * 8
    assert listing(tmp_path).keys() == listing(filled_cache).keys()
