"""What only a real GPU can show: streams, devices, graphs and very large tensors."""

from contextlib import contextmanager

import pytest
import torch

from support.checks import assert_identical, assert_same_bits
from support.devices import gpu_of, placed
from support.table import CPU_ADAM, ELEMENTWISE, GALORE, LIKE_TORCH, all_but
from support.tensors import DTYPES, gradient, parameters_of, set_gradients, train, twins, weights

pytestmark = pytest.mark.real_gpu

two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")

# Many blocks of threads, a short last quantisation block, and small tensors in the same launch.
SHAPES = [(300_007,), (9, 31), (3,)]


def hold_up_the_stream():
    """Queue a long kernel, so that work wrongly put on another stream overtakes what follows."""
    torch.cuda._sleep(100_000_000)


def gradients(params, step):
    return [gradient(p.shape, step, index).to(p.dtype) for index, p in enumerate(params)]


def overwrite_gradients(params, values):
    for param, value in zip(params, values, strict=True):
        param.grad.copy_(value)


def homes(optimizer):
    return [{gpu_of(t) for t in optimizer.state[p].values()} for p in parameters_of(optimizer)]


@contextmanager
def host_sync_forbidden():
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@pytest.mark.rules(ELEMENTWISE)
@pytest.mark.parametrize("dtype", DTYPES)
def test_agrees_with_the_cpu_target(stored_rule, dtype):
    params = weights(SHAPES, DTYPES[dtype])
    on_gpu, on_host = stored_rule.build(params), stored_rule.build(twins(params, None))
    assert_same_bits(train(on_gpu, 7), train(on_host, 7))


@pytest.mark.parametrize("mode", ["plain", "is_paged", "offload"])
def test_a_step_runs_on_the_callers_stream(stored_rule, mode):
    # The two targets add in different orders.
    gpu = None if mode == "offload" and not stored_rule.is_elementwise else 0
    want = train(stored_rule.build(twins(weights(SHAPES), gpu)), 2)
    params = weights(SHAPES)
    optimizer = train(stored_rule.build(params, **({} if mode == "plain" else {mode: True})), 1)
    set_gradients(params)
    late, seen = gradients(params, 1), twins(params)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        hold_up_the_stream()
        overwrite_gradients(params, late)
        optimizer.step()
        for target, param in zip(seen, params, strict=True):
            target.copy_(param)
    torch.cuda.synchronize()
    assert_identical([p.cpu() for p in seen], [p.cpu() for p in parameters_of(want)])
    assert_same_bits(optimizer, want)


def test_copies_from_the_host_are_ordered_on_the_callers_stream():
    [param] = twins(weights([(3 * 2**20 + 257,)]), None)
    optimizer = CPU_ADAM.build([param])
    half, seen = (torch.zeros_like(param, dtype=torch.float16, device="cuda") for _ in range(2))
    set_gradients([param])
    optimizer.step(fp16_param_groups=half)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        hold_up_the_stream()
        half.fill_(7.0)
        optimizer.step(fp16_param_groups=half)
        seen.copy_(half)
    torch.cuda.synchronize()
    assert_identical(seen.cpu(), param.detach().half())


@two_gpus
@pytest.mark.parametrize("split", [False, True])
def test_weights_on_another_gpu_than_the_current_one(rule, stored_rule, split):
    # Weights that share a sum must share a device.
    gpus = [1, 0, 1] if split and rule in ELEMENTWISE else [1, 1, 1]
    params = [twins([param], gpu)[0] for param, gpu in zip(weights(SHAPES), gpus, strict=True)]
    with torch.cuda.device(0):
        optimizer = train(stored_rule.build(params), 2)
        assert torch.cuda.current_device() == 0
    assert homes(optimizer) == [{gpu} for gpu in gpus]
    assert_same_bits(optimizer, train(stored_rule.build(weights(SHAPES)), 2))


# GaLore waits, to learn whether a basis is due.
@pytest.mark.rules(all_but(GALORE))
@pytest.mark.parametrize("earlier_steps", [0, 1])
@pytest.mark.parametrize("lr_on_gpu", [False, True], ids=["lr a number", "lr a tensor"])
def test_a_step_does_not_wait_for_the_gpu(stored_rule, earlier_steps, lr_on_gpu):
    lr, params = 2.0**-6, weights(SHAPES)
    optimizer = stored_rule.build(params, lr=torch.tensor(lr, device="cuda") if lr_on_gpu else lr)
    train(optimizer, earlier_steps)
    set_gradients(params, earlier_steps)
    with host_sync_forbidden():
        optimizer.step()
    assert_same_bits(optimizer, train(stored_rule.build(weights(SHAPES), lr=lr), earlier_steps + 1))


@pytest.mark.rules(all_but(GALORE, among=LIKE_TORCH))
def test_a_captured_step_is_replayed_with_a_changing_rate(stored_rule):
    # Only these two classes have the keyword, and none needs it.
    keywords = {"capturable": True} if stored_rule.class_name in ("Adam", "AdamW") else {}
    params, lr = weights(SHAPES), torch.tensor(0.01, device="cuda")
    captured = train(stored_rule.build(params, lr=lr, **keywords), 1)
    eager = train(stored_rule.build(weights(SHAPES), lr=lr.item()), 1)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured.step()
    assert_same_bits(captured, eager)

    for step in range(1, 4):
        lr.mul_(0.7)
        overwrite_gradients(params, gradients(params, step))
        graph.replay()
        eager.param_groups[0]["lr"] = lr.item()
        assert_same_bits(captured, train(eager, 1, start=step))

    # The count lives on the GPU, so an ordinary step carries on from the replays.
    assert_same_bits(train(captured, 1, start=4), train(eager, 1, start=4))


@pytest.mark.rules(ELEMENTWISE)
def test_state_follows_weights_between_the_host_and_the_gpu(stored_rule):
    params = weights(SHAPES)
    moving, staying = stored_rule.build(params), stored_rule.build(weights(SHAPES))
    for step, gpu in enumerate([0, None, 0, None]):
        for param in params:
            param.grad = None
            param.data = placed(param, gpu)
        assert_same_bits(train(moving, 1, start=step), train(staying, 1, start=step))
        assert homes(moving) == [{gpu}] * len(params)
