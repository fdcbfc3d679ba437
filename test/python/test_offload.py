"""State on the host for weights on a GPU, and weights on the host with copies on a GPU."""

import copy

import pytest
import torch

from support.checks import assert_identical, assert_same_bits, refused
from support.devices import gpu_of, placed
from support.table import ADAMW, CPU_ADAM
from support.tensors import DTYPES, parameters_of, set_gradients, train, twins, weights

pytestmark = pytest.mark.standin

TILE = 2**20

# More tiles than staging buffers, so that each buffer is used again; the last tile is short.
TILED = [(70,), (3 * TILE + 257,), (9, 31)]

both_formats = pytest.mark.parametrize("fmt", ["f32", "dynamic8"])


def homes(optimizer):
    """Every device on which the optimizer keeps state."""
    return {gpu_of(tensor) for state in optimizer.state.values() for tensor in state.values()}


def with_gaps(tensor):
    """The same values in every other element of a new buffer."""
    return torch.stack([tensor.detach()] * 2, dim=-1)[..., 0]


def copies_on_gpu(params, dtype=torch.float16):
    return [placed(torch.full_like(param, 7.0, dtype=dtype), 0) for param in params]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_offloading_changes_no_bit(stored_rule, dtype):
    offloaded = train(stored_rule.build(weights(dtype=DTYPES[dtype]), offload=True), 3)
    plain = train(stored_rule.build(weights(dtype=DTYPES[dtype])), 3)
    # The two targets add in different orders.
    on_host = stored_rule.build(twins(weights(dtype=DTYPES[dtype]), None))
    assert_same_bits(offloaded, plain if stored_rule.is_elementwise else train(on_host, 3))
    assert (homes(offloaded), homes(plain)) == ({None}, {0})
    assert {gpu_of(param) for param in parameters_of(offloaded)} == {0}


@pytest.mark.gpu
@both_formats
def test_offloading_over_several_tiles(fmt):
    offloaded = ADAMW.build(weights(TILED), offload=True, state_format=fmt)
    on_host = ADAMW.build(twins(parameters_of(offloaded), None), state_format=fmt)
    assert_same_bits(train(offloaded, 2), train(on_host, 2))


@pytest.mark.gpu
def test_each_group_chooses_for_itself():
    first, *rest = weights()
    mixed = train(ADAMW.build([{"params": [first], "offload": True}, {"params": rest}]), 2)
    assert_same_bits(mixed, train(ADAMW.build(weights()), 2))
    assert [gpu_of(mixed.state[param]["exp_avg"]) for param in (first, *rest)] == [None, 0, 0]


@pytest.mark.gpu
@both_formats
@pytest.mark.parametrize(("saved", "built"), [(True, True), (False, True), (True, False)])
def test_loading_keeps_the_offloading_that_was_asked_for(fmt, saved, built):
    source = train(ADAMW.build(weights([(4100,), (70,)]), offload=saved, state_format=fmt), 2)
    target = ADAMW.build(twins(parameters_of(source)), offload=built)
    target.load_state_dict(source.state_dict())
    home = None if built else 0
    assert target.param_groups[0]["offload"] == built
    assert homes(target) == {home}
    assert_same_bits(train(target, 2, start=2), train(source, 2, start=2))
    assert homes(target) == {home}


@pytest.mark.gpu
def test_state_converted_on_loading_is_on_the_host():
    checkpoint = train(ADAMW.build(weights([(4100,)])), 2).state_dict()
    offloaded, plain = (
        ADAMW.build(weights([(4100,)]), offload=offload, state_format="dynamic8")
        for offload in (True, False)
    )
    for optimizer in (offloaded, plain):
        optimizer.load_state_dict(checkpoint)
    assert homes(offloaded) == {None}
    assert_same_bits(train(offloaded, 1), train(plain, 1))


@pytest.mark.gpu
def test_a_copy_of_the_optimizer_offloads_too():
    original = train(ADAMW.build(weights(), offload=True), 1)
    twin = copy.deepcopy(original)
    assert_same_bits(train(twin, 1, start=1), train(original, 1, start=1))
    assert homes(twin) == {None}


def test_offload_changes_nothing_for_weights_on_the_host(stored_rule):
    offloaded = train(stored_rule.build(twins(weights(), None), offload=True), 2)
    assert_same_bits(offloaded, train(stored_rule.build(twins(weights(), None)), 2))
    assert homes(offloaded) == {None}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("weight", "half", "fmt"),
    [("f32", "f16", "f32"), ("f32", "bf16", "dynamic8"), ("bf16", "bf16", "f32")],
)
def test_host_weights_are_copied_to_the_gpu_over_several_tiles(weight, half, fmt):
    params = twins(weights(TILED, DTYPES[weight]), None)
    copying = CPU_ADAM.build(params, state_format=fmt)
    plain = CPU_ADAM.build(twins(params), state_format=fmt)
    copies = copies_on_gpu(params, DTYPES[half])
    for step in range(2):
        set_gradients(params, step)
        copying.step(fp16_param_groups=copies)
        assert_identical([c.cpu() for c in copies], [p.detach().to(DTYPES[half]) for p in params])
    assert_same_bits(copying, train(plain, 2))
    assert homes(copying) == {None}


@pytest.mark.gpu
def test_copies_may_be_views_of_one_buffer_on_the_gpu():
    sizes = [3, 257, 70]
    params = twins(weights([(size,) for size in sizes]), None)
    buffer = placed(torch.full((sum(sizes) + 2,), 7.0, dtype=torch.float16), 0)
    set_gradients(params)
    CPU_ADAM.build(params).step(fp16_param_groups=buffer[1:-1].split(sizes))
    edge = torch.tensor([7.0])
    assert_identical(buffer.cpu(), torch.cat([edge, *params, edge]).detach().half())


@pytest.mark.gpu
@pytest.mark.parametrize("culprit", ["weight", "gradient"])
def test_offloading_refuses_a_tensor_with_gaps(culprit):
    params = weights()
    optimizer = train(ADAMW.build(params, offload=True), 1)
    if culprit == "weight":
        params[1].data = with_gaps(params[1])
    else:
        params[1].grad = with_gaps(params[1].grad)
    with refused(optimizer, NotImplementedError, "parameter 1 of group 0", "contiguous"):
        optimizer.step()


@pytest.mark.gpu
def test_a_copy_with_gaps_on_the_gpu_is_refused():
    params = twins(weights(), None)
    optimizer = train(CPU_ADAM.build(params), 1)
    copies = copies_on_gpu(params)
    copies[1] = with_gaps(copies[1])
    with refused(optimizer, NotImplementedError, "parameter 1 of group 0", "contiguous"):
        optimizer.step(fp16_param_groups=copies)
    assert [half.cpu().unique().tolist() for half in copies] == [[7]] * len(copies)
