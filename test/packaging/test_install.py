"""What `cmake --install` lays out, used by projects away from the checkout."""

import os
import shlex
import shutil

import pytest
from isolation import BUILD, ROOT, output, run

CMAKE = shutil.which("cmake")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    output(run(CMAKE, "--install", BUILD, "--prefix", folder / "first", cwd=folder))
    return (folder / "first").rename(folder / "second")


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "test/packaging/project", tmp_path / "a project")


def configure(project, prefix, *options):
    found = f"-DCMAKE_PREFIX_PATH={prefix}"
    return run(CMAKE, "-B", "build", "-G", "Ninja", found, *options, cwd=project)


def build_and_run(project, target):
    output(run(CMAKE, "--build", "build", "--target", target, cwd=project))
    return output(run(project / "build" / target, cwd=project))


def assert_no_llvm(prefix, program):
    [runtime] = prefix.glob("lib*/libfusestep.so")
    for binary in (program, runtime):
        script = ROOT / "test/runtime/NoLlvm.cmake"
        output(run(CMAKE, f"-DLIBRARY={binary}", "-P", script, cwd=prefix))
    assert program.stat().st_size < 1e6


def compile_own(project, prefix):
    command = [prefix / "bin/fusestep", "compile", "own.mlir", "--emit=bundle", "-o", "own.bundle"]
    output(run(*command, cwd=project))


def test_the_example_in_c_trains_with_no_llvm(prefix, tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    output(configure(examples, prefix))
    assert "step 400" in build_and_run(examples, "01_plain_c")
    assert_no_llvm(prefix, examples / "build/01_plain_c")


def test_a_spec_is_compiled_again_when_it_changes(prefix, project):
    output(configure(project, prefix))
    assert build_and_run(project, "user") == "0.75\n"
    for name, old, new, result in [("pace", "0.25", "0.5", "0.5\n"), ("own", "-", "+", "1.5\n")]:
        spec = project / f"{name}.mlir"
        spec.write_text(spec.read_text().replace(old, new))
        assert build_and_run(project, "user") == result


def test_a_finished_bundle_needs_no_compiler(prefix, project, tmp_path):
    compile_own(project, prefix)
    alone = tmp_path / "alone"
    install = ["--install", BUILD, "--component", "runtime", "--prefix", alone]
    output(run(CMAKE, *install, cwd=project))
    assert not list(alone.rglob("*compiler*"))
    assert "RULE needs the compiler" in configure(project, alone).stderr
    output(configure(project, alone, "-DBUNDLE=own.bundle"))
    assert build_and_run(project, "user") == "0.75\n"


def flags(prefix, module, *what):
    [folder] = prefix.glob("lib*/pkgconfig")
    return shlex.split(output(run("pkg-config", *what, module, cwd=prefix, PKG_CONFIG_PATH=folder)))


def test_pkg_config(prefix, project):
    compile_own(project, prefix)
    [libraries] = flags(prefix, "fusestep", "--variable=libdir")
    linked = flags(prefix, "fusestep", "--cflags", "--libs")
    output(run("cc", "main.c", *linked, f"-Wl,-rpath,{libraries}", cwd=project))
    assert output(run(project / "a.out", cwd=project)) == "0.75\n"
    assert_no_llvm(prefix, project / "a.out")
    assert {"-lfusestep", "-lfusestep_compiler"} < {*flags(prefix, "fusestep-compiler", "--libs")}


def test_the_headers_are_complete_and_the_wheel_is_left_out(prefix):
    assert sorted(os.listdir(prefix)) == [
        "bin",
        "include",
        *(p.name for p in prefix.glob("lib*")),
        "share",
    ]
    found = flags(prefix, "fusestep-compiler", "--cflags")
    for suffix, compiler in [
        ("h", ["cc", "-std=c99", "-xc"]),
        ("hpp", ["c++", "-std=c++20", "-xc++"]),
    ]:
        headers = [f"-include{header}" for header in prefix.glob(f"include/fusestep/*.{suffix}")]
        assert len(headers) == 4
        output(run(*compiler, "-fsyntax-only", *found, *headers, os.devnull, cwd=prefix))
