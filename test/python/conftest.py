"""The choice of device, and fixtures that spread a test over every rule and kind of state."""

# ruff: noqa: E402
import os

# Torch's idle threads would spin on the cores that pytest's other workers need, and each small
# operation of a reference would then wait for a time slice. OpenMP reads this as it is loaded.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch

pytest.register_assert_rewrite("support")

from support import devices, sampling, standin, tensors
from support.table import AUTOMAGIC3, EVERY_RULE

# The devices on which a marked test runs, and why it is skipped on the others.
NEEDS = {
    "host_only": ({"cpu"}, "concerns only the host: needs --device=cpu"),
    "gpu": ({"cuda", "standin"}, "needs --device=cuda or --device=standin"),
    "real_gpu": ({"cuda"}, "needs a real GPU and --device=cuda"),
}


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "standin"],
        default="cpu",
        help="where the tests' tensors are; standin is the CUDA back end on a stand-in driver",
    )
    parser.addoption(
        "--exhaustive", action="store_true", help="run every case of the sampled rules"
    )
    parser.addoption("--huge", action="store_true", help="also step 2^31 + 1 elements on the CPU")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if config.getoption("device") == "standin":
        standin.enter_environment(config)


def pytest_configure(config):
    for name, (_, reason) in NEEDS.items():
        config.addinivalue_line("markers", f"{name}: {reason}")
    config.addinivalue_line("markers", "rules(rows): limits `rule` and `stored_rule` to these")
    config.addinivalue_line("markers", "each_rule: has cases for each of the sampled rules")
    config.addinivalue_line("markers", "standin: run by --device=standin when no path is given")

    # Test modules are imported after this, so they may copy these values.
    devices.UNDER_TEST = config.getoption("device")
    if devices.UNDER_TEST == "cuda":
        if not torch.cuda.is_available():
            raise pytest.UsageError("--device=cuda: torch finds no GPU")
        tensors.DEVICE = torch.device("cuda", 0)


def pytest_report_header():
    model = f" ({torch.cuda.get_device_name(0)})" if devices.UNDER_TEST == "cuda" else ""
    return f"device: {devices.UNDER_TEST}{model}"


def _params(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _applies(item):
    params = _params(item)
    formats = (params.get(name) for name in ("fmt", "saved", "chosen"))
    row = params.get("rule") or params.get("row")
    if getattr(row, "class_name", None) == "Prodigy" and "f16" in formats:
        return False
    if "rule" not in params:
        return True
    if (limit := item.get_closest_marker("rules")) and params["rule"] not in limit.args[0]:
        return False
    return not (params.get("stored_rule") == "dynamic8" and params["rule"].is_factored)


def _earns_the_standin(item):
    """It compiles each kernel for the host, which is too slow for the whole suite."""
    # Automagic4 does all that Automagic3 does.
    return item.get_closest_marker("standin") and _params(item).get("rule") != AUTOMAGIC3


def pytest_collection_modifyitems(config, items):
    only_marked = devices.UNDER_TEST == "standin" and not config.getoption("file_or_dir")

    def is_kept(item):
        return _applies(item) and (not only_marked or _earns_the_standin(item))

    kept = list(filter(is_kept, items))
    if not config.getoption("exhaustive"):
        kept = sampling.sample(kept)
    config.hook.pytest_deselected(items=list(set(items).difference(kept)))
    items[:] = kept
    for item in items:
        for name, (allowed, reason) in NEEDS.items():
            if devices.UNDER_TEST not in allowed and item.get_closest_marker(name):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(request, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    # The workers of one run share it, so that each kernel is compiled once.
    if hasattr(request.config, "workerinput"):
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSESTEP_CACHE_DIR", str(folder / "kernels"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _standin_devices():
    with pytest.MonkeyPatch.context() as patch:
        if devices.UNDER_TEST == "standin":
            patch.setattr("fusestep.optim._devices.active", standin.StandinDevices())
        yield


@pytest.fixture(autouse=True)
def _restore_torch_settings():
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    yield
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype)


@pytest.fixture(params=EVERY_RULE, ids=str)
def rule(request):
    return request.param


@pytest.fixture(params=["f32", "dynamic8"])
def stored_rule(request, rule):
    """Every rule with plain state and, unless it is factored, with blockwise state of any size."""
    return rule.using(state_format=request.param, min_8bit_size=1)
