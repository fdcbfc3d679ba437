"""Run as `lit test [--param build=DIR] [--param llvm_tools=DIR]`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
build = Path(lit_config.params.get("build", tests.parent / "build")).resolve()
llvm_tools = lit_config.params.get("llvm_tools")
if not llvm_tools:
    llvm_tools = subprocess.check_output(["llvm-config-22", "--bindir"], text=True).strip()

for tool in ("fusestep", "fusestep-opt"):
    if not (build / "bin" / tool).exists():
        lit_config.fatal(f"no {tool} in {build / 'bin'}; build it, or pass --param build=DIR")

for variable in ("CUDA_HOME", "CUDA_PATH", "FUSESTEP_NVRTC"):
    if variable in os.environ:
        config.environment[variable] = os.environ[variable]

config.name = "fusestep"
# Bash, since tests loop over files and read exit codes.
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "cuda", "emulated", "packaging", "python", "runtime"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = os.pathsep.join([str(build / "bin"), llvm_tools, os.environ["PATH"]])
probe = [build / "bin" / "fusestep", "compile", "sgd", "--target=cuda", "--emit=ptx"]
if subprocess.run(probe, capture_output=True, env=config.environment).returncode == 0:
    config.available_features.add("nvrtc")
config.substitutions += [
    ("%{root}", shlex.quote(str(tests.parent))),
    ("%{python}", shlex.quote(sys.executable)),
    # Runs a command, and prints all of its output and then its exit code.
    ("%{status}", """sh -c '"$@" 2>&1; echo "exit $?"' sh"""),
]
