"""The wheel that `tools/dev wheel` leaves, used away from the checkout."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from isolation import BUILD, ROOT, make_python, output, run

SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so")

STEP = """
import torch, fusestep.optim
ours, theirs = (torch.nn.Parameter(torch.ones(5000)) for _ in range(2))
ours.grad = theirs.grad = torch.linspace(-1, 1, 5000)
fusestep.optim.AdamW([ours]).step()
torch.optim.AdamW([theirs]).step()
torch.testing.assert_close(ours, theirs)
"""

MODEL = """
import torch
model = torch.nn.Linear(128, 64)
"""

TRAIN = """
inputs, losses = torch.randn(32, 128), []
for _ in range(20):
    losses.append(model(inputs).square().mean())
    losses[-1].backward()
    optimizer.step()
    optimizer.zero_grad()
assert losses[-1] < losses[0]
"""


@pytest.fixture(scope="module")
def wheel():
    wheels = list(BUILD.glob("dist/*.whl"))
    assert len(wheels) == 1, "run `tools/dev wheel` first"
    return wheels[0]


@pytest.fixture(scope="module")
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    python = make_python(folder)
    if request.config.getoption("from_git"):
        # This keeps the environment, which may say where pip finds the build's requirements.
        command = [python, "-m", "pip", "install", "--verbose", f"git+{ROOT.as_uri()}"]
        subprocess.run(command, cwd=folder, check=True)
    else:
        install = ["-m", "pip", "--isolated", "install", "--no-index", "--no-compile"]
        output(run(python, *install, request.getfixturevalue("wheel"), cwd=folder))
    return folder


def test_tag_and_notices(wheel):
    assert "-cp310-abi3-manylinux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        licences = {Path(name).name for name in archive.namelist() if "/licenses/" in name}
    assert {"LICENSE", "NOTICE"} <= licences


def test_needs_only_system_libraries(installed):
    [package] = installed.glob("lib/python*/site-packages/fusestep")
    for binary in [*package.rglob("*.so*"), package / "bin" / "fusestep"]:
        for name, path in re.findall(r"(\S+) => (\S+)", output(run("ldd", binary, cwd=installed))):
            assert SYSTEM_LIBRARY.match(name) or Path(path).resolve().is_relative_to(package)


def test_runs_the_readme_and_caches_its_kernels(installed, tmp_path):
    """Each block of Python in the README makes an `optimizer` that trains a `model`."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    for language, text in blocks:
        if language == "mlir":
            (tmp_path / (re.search(r"optim.rule @(\w+)", text)[1] + ".mlir")).write_text(text)
    examples = [MODEL + text + TRAIN for language, text in blocks if language == "python"]
    assert examples
    (tmp_path / "readme.py").write_text("".join(examples) + STEP)
    cache = tmp_path / "cache"
    output(run(installed / "bin" / "python", "readme.py", cwd=tmp_path, FUSESTEP_CACHE_DIR=cache))
    assert any(cache.iterdir())


def test_numpy_example(installed, tmp_path):
    output(run(installed / "bin" / "python", ROOT / "examples" / "04_numpy.py", cwd=tmp_path))


def test_build_id_survives_stripping(installed):
    def build_id(library):
        return re.search(r"Build ID: (\w+)", output(run("readelf", "-n", library, cwd=installed)))[
            1
        ]

    [packed] = installed.rglob("libfusestep_compiler.so*")
    assert build_id(packed) == build_id(BUILD / "lib" / packed.name)


def test_command(installed):
    command = installed / "bin" / "fusestep"
    assert re.search(r"^adamw\s", output(run(command, "list", cwd=installed)), re.MULTILINE)
    assert run(command, "explain", "no-such-rule", cwd=installed).returncode != 0
