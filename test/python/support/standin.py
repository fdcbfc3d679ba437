"""Runs CPU tensors through the CUDA back end, on the stand-in for the driver."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

from fusestep.optim._devices import Devices
from support.devices import driver, is_managed


def _library():
    built = Path(__file__).parent / "../../../build/lib/libfusestep_cuda_standin.so"
    library = Path(os.environ.get("FUSESTEP_STANDIN", built)).resolve()
    if not library.is_file():
        raise pytest.UsageError(f"{library} is missing: build it, or set FUSESTEP_STANDIN")
    return str(library)


def _preloads():
    """The sanitizer, and the C++ library whose `throw` it must find as it starts."""
    clang = shutil.which("clang++-22") or shutil.which("clang++")
    if clang is None:
        raise pytest.UsageError("--device=standin needs clang++")
    paths = [
        subprocess.check_output([clang, f"-print-file-name={name}"], text=True).strip()
        for name in (f"libclang_rt.asan-{platform.machine()}.so", "libstdc++.so.6")
    ]
    if missing := [path for path in paths if not os.path.isabs(path)]:
        raise pytest.UsageError(f"--device=standin needs {missing[0]}, which {clang} lacks")
    return paths


def enter_environment(config):
    """Point fusestep at the stand-in, and start pytest again if the sanitizer is not loaded."""
    for part in ("CUDA_DRIVER", "NVRTC", "CUBLAS", "CUSOLVER"):
        os.environ[f"FUSESTEP_{part}"] = _library()
    preloaded = os.environ.get("LD_PRELOAD", "")
    if "asan" in preloaded:
        return
    os.environ["LD_PRELOAD"] = " ".join([*_preloads(), preloaded]).strip()
    # Python frees little at exit, and fibers need their locals on their own stacks. Recording
    # where each allocation was made would slow torch down.
    options = "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"
    os.environ["ASAN_OPTIONS"] = f"{options}:{os.environ.get('ASAN_OPTIONS', '')}"
    # Otherwise the new process would write into this one's capture files.
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def counter(name):
    read = driver().standin_counter
    read.restype = ctypes.c_longlong
    count = read(name.encode())
    assert count >= 0, f"the stand-in does not count {name}"
    return count


def _assign(tensor, gpu):
    # On the storage, so that views inherit it.
    tensor.untyped_storage().standin_gpu = gpu
    return tensor


def _gpu_of(storage):
    # Memory that torch only borrows, such as a mapped file, is the host's.
    return getattr(storage, "standin_gpu", 0 if storage.resizable() else None)


def _adopt(storage):
    address, size = ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes())
    driver().standin_adopt(address, size, _gpu_of(storage))


class StandinDevices(Devices):
    """A CPU tensor counts as GPU 0's unless it was made for somewhere else."""

    plain_types = ()

    def __init__(self):
        super().__init__()
        self._adopted = weakref.WeakSet()
        # A GPU's allocator keeps freed memory intact for queued work; the host's does not.
        self._in_use = set()

    def gpu_of(self, tensor):
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            return None
        storage = tensor.untyped_storage()
        gpu = _gpu_of(storage)
        if gpu is not None and not is_managed(storage.data_ptr()):
            _adopt(storage)
            self._adopted.add(storage)
            self._in_use.add(storage)
        return gpu

    def stream(self, gpu):
        return 0

    def empty(self, shape, dtype, gpu):
        tensor = torch.empty(shape, dtype=dtype)
        # A NaN in every type, so that a read before the first write shows.
        tensor.untyped_storage().fill_(0xFF)
        return _assign(tensor, gpu)

    def place(self, tensor, gpu):
        return _assign(tensor.detach().clone(), gpu)

    def zero(self, tensor):
        tensor.zero_()

    def wrap(self, owner, gpu):
        # The host does at once what a GPU would do in the order of its stream.
        assert driver().standin_synchronize() == 0
        memory = (ctypes.c_uint8 * owner.size).from_address(owner.address)
        memory.owner = owner
        return _assign(torch.frombuffer(memory, dtype=torch.uint8), gpu)

    def stepped(self):
        status = driver().standin_synchronize()
        self._in_use.clear()
        # Freed memory must stop counting as a GPU's. Live memory must not, since converting state
        # takes a step within a step.
        driver().standin_disown_all()
        for storage in list(self._adopted):
            _adopt(storage)
        assert status == 0, f"the stand-in reports CUDA error {status}"
