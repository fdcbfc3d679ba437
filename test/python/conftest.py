"""Fixtures that spread a test over every rule and over both kinds of state."""

import pytest
import torch

pytest.register_assert_rewrite("support")

from support.table import RULES  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSESTEP_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def _restore_torch_settings():
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    yield
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype)


@pytest.fixture(params=RULES, ids=str)
def rule(request):
    return request.param


@pytest.fixture(params=["f32", "dynamic8"])
def stored_rule(request, rule):
    """Every rule with plain and with blockwise state, however small the tensor."""
    return rule.using(state_format=request.param, min_8bit_size=1)
