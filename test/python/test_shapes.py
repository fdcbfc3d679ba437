"""Rules with reductions, on the shapes at which a sweep changes how it walks a tensor."""

import pytest
import torch

from support.checks import assert_identical, assert_same_bits, checked_training, snapshot
from support.table import ADAFACTOR, AUTOMAGIC4, CAME, LAMB
from support.tensors import parameters_of, set_gradients, train, twins, weights

pytestmark = pytest.mark.rules([LAMB, ADAFACTOR, AUTOMAGIC4, CAME])

SMALL = {
    "convolutions": [
        (24, 17, 3, 3),
        (8, 3, 7, 7),
        (5, 4, 1, 7),
        (5, 4, 7, 1),
        (6, 5, 3),
        (2, 3, 3, 3, 3),
    ],
    "pointwise convolutions": [(33, 17, 1, 1), (1, 1, 1, 1)],
    "adapters": [(8, 768), (768, 8)],
    "each width to 33": [(5, width) for width in range(1, 34)],
    "each height to 33": [(height, 19) for height in range(1, 34)],
    "batches of each width": [(3, 2, width) for width in range(1, 34, 2)],
    "one row or column": [(1, 300), (300, 1), (1, 1)],
    "empty": [(0, 5), (5, 0), (0, 3, 3), (3, 3)],
}

# A chunk is 2^16 elements.
LARGE = {
    "long rows": [(3, 8193), (2, 70_001)],
    "tall": [(70_001, 2), (9001, 17)],
    "several chunks": [(517, 389)],
    "whole chunks": [(512, 256)],
    "batched large matrices": [(3, 263, 257)],
    "many small matrices": [(130, 129, 3, 3)],
    "many single elements": [(300, 257, 1, 1)],
    "vector": [(2 * 2**16 + 5,)],
}

# The least that still takes each path of a large tensor.
MIXED = [(3, 8193), (8200, 9), (2, 263, 257), (90, 89, 3, 3), (70_001,), (5,)]


@pytest.mark.parametrize("shapes", (SMALL | LARGE).values(), ids=SMALL | LARGE)
def test_each_step_follows_the_reference(rule, shapes):
    checked_training(rule.build(weights(shapes)), rule, steps=3)


@pytest.mark.standin
@pytest.mark.rules([AUTOMAGIC4])
def test_shapes_of_every_kind_in_one_group(rule):
    shapes = [shape for shapes in SMALL.values() for shape in shapes[:2] + shapes[2::7]]
    checked_training(rule.build(weights(shapes + MIXED[:3])), rule, steps=3)


@pytest.mark.rules([AUTOMAGIC4])
@pytest.mark.parametrize("length", [8, 13])
def test_longer_windows_on_every_small_shape(rule, length):
    row = rule.setting(polarity_history=length)
    shapes = [shape for shapes in SMALL.values() for shape in shapes]
    optimizer = train(row.build(weights([*shapes, (3, 8193), (8200, 9)])), length)
    checked_training(optimizer, row, start=length)


@pytest.mark.host_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_thread_count_changes_no_bit(rule, dtype):
    params = weights([shape for shapes in LARGE.values() for shape in shapes], dtype)
    optimizers = {count: rule.build(twins(params)) for count in (1, 2, 7)}
    for step in range(3):
        set_gradients(params, step)
        for count, optimizer in optimizers.items():
            for twin, param in zip(parameters_of(optimizer), params, strict=True):
                twin.grad = param.grad
            torch.set_num_threads(count)
            optimizer.step()
        torch.set_num_threads(1)
    for count in (2, 7):
        assert_same_bits(optimizers[count], optimizers[1])


def reversed_axes(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


@pytest.mark.parametrize("arrange", [reversed_axes, channels_last])
@pytest.mark.parametrize("arranged", ["weight", "gradient", "both"])
def test_strides_change_no_bit(rule, arrange, arranged):
    plain, strided = weights(MIXED), weights(MIXED)
    for param in strided if arranged != "gradient" else []:
        param.data = arrange(param.data)
    optimizers = rule.build(plain), rule.build(strided)
    for step in range(3):
        set_gradients(plain, step)
        for param, twin in zip(plain, strided, strict=True):
            twin.grad = param.grad if arranged == "weight" else arrange(param.grad)
        for optimizer in optimizers:
            optimizer.step()
    assert_identical(*map(snapshot, optimizers))


@pytest.mark.rules([ADAFACTOR])
def test_the_other_tensors_in_a_step_change_no_bit(rule):
    together, apart = weights(MIXED), weights(MIXED)
    optimizers = [rule.build(together), *(rule.build([param]) for param in apart)]
    for step in range(2):
        set_gradients(together, step)
        set_gradients(apart, step)
        for optimizer in optimizers:
            optimizer.step()
    first, *others = map(snapshot, optimizers)
    assert_identical(first, [entry for [entry] in others])
