"""fusestep.arrays, which takes its buffers through DLPack."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from fusestep.arrays import Optimizer
from support.bundles import compile_bundle, host_arch

pytestmark = pytest.mark.host_only


def noise(shape, seed, dtype=np.float32):
    return np.array(np.random.default_rng(seed).standard_normal(shape), dtype)


def train(optimizer, weights, steps, start=0):
    for step in range(start, start + steps):
        optimizer.step([noise(weight.shape, step + 1, weight.dtype) for weight in weights])


class Legacy:
    """An array of a library that is older than DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_torch_is_not_imported(tmp_path):
    program = """if True:
        import sys, numpy as np, fusestep.arrays
        for rule in sys.argv[1:]:
            weight = np.ones((4, 4), np.float32)
            fusestep.arrays.Optimizer(rule, [weight]).step([np.eye(4, dtype=np.float32)])
            assert weight[0, 0] < weight[0, 1]
        assert "torch" not in sys.modules
        assert "libtorch" not in open("/proc/self/maps").read()
    """
    bundle = compile_bundle(tmp_path, "sgd", host_arch())
    subprocess.run([sys.executable, "-c", program, "adamw", bundle], check=True)


def test_groups_and_a_schedule_follow_torch():
    ours = [noise(shape, 0) for shape in [(9, 31), (), (0, 2), (70,)]]
    theirs = [torch.tensor(weight, dtype=torch.float64) for weight in ours]
    settings = {"lr": 0.1, "betas": (0.8, 0.9), "amsgrad": True}

    def split(weights):
        return [{"params": weights[:3]}, {"params": weights[3:], "weight_decay": 0.5}]

    optimizer = Optimizer("adamw", split(ours), threads=1, **settings)
    oracle = torch.optim.AdamW(split(theirs), **settings)
    for step in range(1, 5):
        grads = [noise(weight.shape, step) / step**2 for weight in ours]
        grads = [None if step == 2 else grads[0], *map(np.asarray, grads[1:])]
        for weight, grad in zip(theirs, grads, strict=True):
            weight.grad = None if grad is None else torch.tensor(grad, dtype=torch.float64)
        optimizer.step(grads)
        oracle.step()
        optimizer.set_hyper("lr", 0.1 / step)
        optimizer.set_hyper("eps", 0.1, group=1)
        oracle.param_groups[0].update(lr=0.1 / step)
        oracle.param_groups[1].update(lr=0.1 / step, eps=0.1)
    for weight, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(weight, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "view",
    [np.transpose, np.flip, lambda whole: whole[1:, 1::2]],
    ids=["transposed", "reversed", "sliced"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_views_are_stepped_in_place(view, dtype):
    whole = np.arange(30, dtype=dtype).reshape(5, 6)
    expected = whole.copy()
    # Expanded, and so read-only.
    grad = np.broadcast_to(np.arange(view(whole).shape[1], dtype=dtype), view(whole).shape)
    view(expected)[:] -= grad / 2
    Optimizer("sgd", [view(whole)], lr=0.5).step([grad])
    np.testing.assert_array_equal(whole, expected)


def test_other_libraries_arrays():
    old, narrow = np.ones(3, np.float32), torch.ones(3, dtype=torch.bfloat16)
    optimizer = Optimizer("sgd", [Legacy(old), narrow], lr=0.25)
    optimizer.step([Legacy(np.ones(3, np.float32)), torch.ones(3, dtype=torch.bfloat16)])
    assert old.tolist() == narrow.tolist() == [0.75] * 3


def test_it_keeps_weights_and_lets_gradients_go():
    weight, grad = noise(5, 0), noise(5, 1)
    optimizer = Optimizer("sgd", [weight])
    optimizer.step([grad])
    weight, grad = weakref.ref(weight), weakref.ref(grad)
    gc.collect()
    assert weight() is not None
    assert grad() is None
    del optimizer
    assert weight() is None


def test_a_resumed_run_has_the_same_bits(tmp_path):
    settings = {"state_format": "dynamic8", "rounding": "stochastic", "max_grad_norm": 1.0}
    first = [noise(5000, 0, np.float16)]
    optimizer = Optimizer("adamw", first, lr=0.01, **settings)
    train(optimizer, first, 2)
    optimizer.save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 2.5 * 5000

    second = [first[0].copy()]
    resumed = Optimizer("adamw", second, **settings)
    resumed.restore(tmp_path / "state")
    train(optimizer, first, 2, start=2)
    train(resumed, second, 2, start=2)
    np.testing.assert_array_equal(first, second)


ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("params", "settings", "error", "message"),
    [
        (ONES, {}, TypeError, "list of arrays, found one ndarray"),
        ({"w": ONES}, {}, TypeError, "list of arrays, found one dict"),
        ([], {}, ValueError, "params is empty"),
        ([{"lr": 1}], {}, ValueError, "needs the key 'params'"),
        ([[1.0]], {}, TypeError, "parameter 0 of group 0: expected an array"),
        ([ONES, ONES], {}, ValueError, "more than once"),
        ([np.ones(3)], {}, NotImplementedError, "parameter 0 of group 0.* type f64"),
        ([np.ones(3, np.complex64)], {}, NotImplementedError, "type complex64 is not supported"),
        ([ONES.astype(">f4")], {}, ValueError, "parameter 0 of group 0: .*byte order"),
        ([np.broadcast_to(ONES, 3)], {}, ValueError, "parameter 0 of group 0: .*read-?only"),
        ([ONES], {"lr": -1}, ValueError, "lr must be in"),
        ([ONES], {"betas": 0.9}, ValueError, "betas must be 2 numbers"),
        ([ONES], {"in_backward": True}, TypeError, "no setting 'in_backward'; it has lr"),
        ([ONES], {"state_format": "f7"}, ValueError, "no state_format 'f7'"),
        ([ONES], {"threads": -1}, ValueError, "threads"),
    ],
)
def test_a_wrong_optimizer_is_refused(params, settings, error, message):
    with pytest.raises(error, match=message):
        Optimizer("adamw", params, **settings)


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        ([], ValueError, "expected 2 gradients, found 1"),
        ([np.ones(4, np.float32)], ValueError, r"parameter 1 .* has shape \[4\]"),
        ([np.ones(3)], NotImplementedError, "gradient has type f64"),
        ([np.ones(3, np.int32)], NotImplementedError, "gradient 1: .* int32 is not supported"),
        ([1.0], TypeError, "gradient 1: expected an array"),
    ],
)
def test_a_wrong_step_changes_nothing(second, error, message, tmp_path):
    weights = [ONES.copy(), ONES.copy()]
    optimizer = Optimizer("sgd", weights, lr=0.5)
    optimizer.step([0 * ONES] * 2)
    with pytest.raises(error, match=message):
        optimizer.step([ONES, *second])
    optimizer.save(tmp_path / "state")
    optimizer.step([None, ONES])
    assert [weight[0] for weight in weights] == [1, 0.5]


def test_a_wrong_hyperparameter_is_refused():
    optimizer = Optimizer("sgd", [ONES])
    with pytest.raises(ValueError, match="no hyperparameter 'nesterov'; it has lr"):
        optimizer.set_hyper("nesterov", True)
    with pytest.raises(ValueError, match="there is no group 1"):
        optimizer.set_hyper("lr", 1, group=1)
