"""Compiles the benchmark's own loops for this CPU."""

import ctypes
import functools
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent
BUILD_DIR = FOLDER.parent / "build" / "bench"


@functools.cache
def build(name: str, *defines: str) -> ctypes.CDLL:
    """Compiles in every run, since a library left in the build folder may be another CPU's."""
    BUILD_DIR.mkdir(parents=True, exist_ok=True)
    path = BUILD_DIR / ("-".join([name, *defines]) + ".so")
    # GCC's OpenMP resolves to the libgomp that torch has loaded, so there is one thread pool.
    flags = ["-std=c++20", "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    flags += [f"-D{define}" for define in defines]
    subprocess.run(["g++", *flags, FOLDER / f"{name}.cpp", "-o", path], check=True)
    return ctypes.CDLL(str(path))
