"""Strides and offsets change nothing, and nothing outside a view is written."""

import pytest
import torch

from support.checks import arithmetic_error, assert_identical, checked_training, snapshot
from support.tensors import DEVICE, DTYPES, exact, gradient, parameter, train, weights

pytestmark = pytest.mark.standin

# Each layout is a shape, its strides and an offset into a larger buffer.
LAYOUTS = {
    "transposed": ((2, 3), (1, 2), 0),
    "sliced": ((2, 3), (12, 2), 1),
    "transposed over blocks": ((19, 31), (1, 19), 0),
    "padded rows": ((19, 31), (40, 1), 3),
    "channels_last": ((4, 9, 3, 5), (135, 1, 45, 9), 0),
    "odd stride on a length-1 axis": ((5, 1, 7), (7, 999, 1), 0),
    "offset 1": ((301,), (1,), 1),
}

every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
wide_and_narrow = pytest.mark.parametrize("dtype", [DTYPES["f32"], DTYPES["bf16"]], ids=str)


def laid_out(values, layout):
    """A view holding `values`, and the buffer round it."""
    buffer = torch.full((1024,), 7.0, dtype=values.dtype, device=DEVICE)
    return buffer.as_strided(*layout).copy_(values.detach()), buffer


def assert_steps_like_contiguous(row, param, arrange_gradient):
    twin = parameter(param.detach().contiguous(), param.dtype)
    start = exact(param)
    optimizer, plain = row.build([param]), row.build([twin])
    for step in range(3):
        param.grad = arrange_gradient(gradient(param.shape, step).to(param.dtype))
        twin.grad = param.grad.clone(memory_format=torch.contiguous_format)
        optimizer.step()
        plain.step()
    [got], [want] = snapshot(optimizer), snapshot(plain)
    if "basis" in want and param.dtype == torch.float32:
        # A library adds GaLore's product to a dense weight in place, and rounds in its own way.
        got_weight, want_weight = exact(got.pop("weight")), exact(want.pop("weight"))
        assert (got_weight - want_weight).norm() <= 3 * arithmetic_error(start, want_weight)
    assert_identical(got, want)


@every_layout
@wide_and_narrow
def test_gradient_layout(stored_rule, layout, dtype):
    [param] = weights([layout[0]], dtype)
    assert_steps_like_contiguous(stored_rule, param, lambda grad: laid_out(grad, layout)[0])


@every_layout
@wide_and_narrow
@pytest.mark.parametrize("gradient_too", [False, True], ids=["alone", "with its gradient"])
def test_weight_layout(stored_rule, layout, dtype, gradient_too):
    view, buffer = laid_out(weights([layout[0]], dtype)[0], layout)
    param = torch.nn.Parameter(view)
    assert_steps_like_contiguous(
        stored_rule, param, lambda grad: laid_out(grad, layout)[0] if gradient_too else grad
    )
    assert (param.data_ptr(), param.stride()) == (view.data_ptr(), view.stride())
    assert_identical(buffer, laid_out(param, layout)[1])


@pytest.mark.parametrize(
    "part", [lambda g: g[:1], lambda g: g[:, :1], lambda g: g[0, 0]], ids=["row", "column", "one"]
)
def test_expanded_gradient(stored_rule, part):
    [param] = weights([(19, 31)])
    assert_steps_like_contiguous(stored_rule, param, lambda grad: part(grad).expand_as(grad))


def test_lazily_negated_gradient(rule):
    # torch marks this view as negated and leaves the memory as it is.
    [param] = weights([(1,)])
    assert_steps_like_contiguous(rule, param, lambda grad: torch.complex(grad, grad).conj().imag)


def test_weights_side_by_side_in_one_buffer(stored_rule):
    sizes = [3, 257, 1, 70]
    separate = weights([(size,) for size in sizes], torch.bfloat16)
    packed = [torch.nn.Parameter(view) for view in torch.cat(separate).detach().split(sizes)]
    results = [snapshot(train(stored_rule.build(params), 3)) for params in (packed, separate)]
    assert_identical(*results)


@pytest.mark.host_only
def test_a_weight_at_an_odd_byte(stored_rule):
    """As a weight mapped from a safetensors file can be."""
    (values,) = weights([(700,)])
    memory = torch.frombuffer(bytearray(4 * 700 + 1), dtype=torch.float32, offset=1)
    param = torch.nn.Parameter(memory.copy_(values.detach()))
    assert param.data_ptr() % 2 == 1
    checked_training(stored_rule.build([param]), stored_rule)
