"""CPUAdam's step that also writes the new weights in 16 bits."""

import pytest
import torch

from support.checks import assert_identical, checked_step, refused, snapshot
from support.table import CPU_ADAM
from support.tensors import DTYPES, backward, parameters_of, set_gradients, train, weights


def build(dtype=torch.float32, **keywords):
    params = weights(dtype=dtype)
    set_gradients(params)
    return CPU_ADAM.build([{"params": params[2:]}, {"params": params[1::-1]}], **keywords)


def copies_for(optimizer, dtype=torch.float16):
    return [
        [torch.full_like(param, 7.0, dtype=dtype) for param in group["params"]]
        for group in optimizer.param_groups
    ]


def rounded_weights(optimizer, dtype=torch.float16):
    return [[p.detach().to(dtype) for p in group["params"]] for group in optimizer.param_groups]


@pytest.mark.parametrize("fmt", ["f32", "dynamic8"])
@pytest.mark.parametrize(
    ("weight", "copy"), [("f32", "f16"), ("f32", "bf16"), ("f16", "f16"), ("bf16", "bf16")]
)
def test_copies_hold_the_new_weights(weight, copy, fmt):
    optimizer = build(DTYPES[weight], state_format=fmt, min_8bit_size=1)
    for _ in range(2):
        copies = copies_for(optimizer, DTYPES[copy])
        checked_step(optimizer, CPU_ADAM, fp16_param_groups=copies)
        assert_identical(copies, rounded_weights(optimizer, DTYPES[copy]))


def test_copying_changes_no_weight_or_state():
    copying, plain = build(), build()
    copying.step(fp16_param_groups=copies_for(copying))
    plain.step()
    assert_identical(snapshot(copying), snapshot(plain))


def test_a_later_step_leaves_earlier_copies_alone():
    optimizer = build()
    copies = copies_for(optimizer)
    optimizer.step(fp16_param_groups=copies)
    want = rounded_weights(optimizer)
    train(optimizer, 1)
    assert_identical(copies, want)


def test_copies_stay_paired_past_a_parameter_with_no_gradient():
    optimizer = build()
    parameters_of(optimizer)[1].grad = None
    copies = copies_for(optimizer)
    optimizer.step(fp16_param_groups=copies)
    assert_identical(copies[1][1], rounded_weights(optimizer)[1][1])


@pytest.mark.parametrize("view", [lambda t: t[1:280].view(9, 31), lambda t: t[1:280].view(31, 9).T])
def test_a_copy_may_be_a_view(view):
    optimizer = build()
    copies = copies_for(optimizer)
    buffer = copies[0][0].new_full((300,), 7.0)
    want = buffer.clone()
    copies[1][1] = view(buffer)
    optimizer.step(fp16_param_groups=copies)
    view(want).copy_(parameters_of(optimizer)[2].detach())
    assert_identical(buffer, want)


@pytest.mark.parametrize("spoil", [lambda t: t[:-1], lambda t: t.float()], ids=["short", "f32"])
def test_a_bad_copy_is_refused(spoil):
    optimizer = train(build(), 1)
    copies = copies_for(optimizer)
    copies[1][1] = spoil(copies[1][1])
    with refused(optimizer, ValueError, "parameter 1 of group 1"):
        optimizer.step(fp16_param_groups=copies)
    assert (copies[0][0] == 7).all()


@pytest.mark.parametrize(
    "spoil", [lambda c: c[:1], lambda c: [c[0], c[1][:1]]], ids=["no group", "no tensor"]
)
def test_copies_must_be_nested_like_the_groups(spoil):
    optimizer = train(build(), 1)
    with refused(optimizer, ValueError, "fp16_param_groups"):
        optimizer.step(fp16_param_groups=spoil(copies_for(optimizer)))


def test_copies_are_refused_after_updates_in_backward():
    optimizer = CPU_ADAM.build(weights(), in_backward=True)
    with optimizer.hold_updates():
        backward(parameters_of(optimizer), 0)
    copies = copies_for(optimizer)
    optimizer.step(fp16_param_groups=copies)
    assert_identical(copies, rounded_weights(optimizer))

    backward(parameters_of(optimizer), 1)
    with refused(optimizer, NotImplementedError, "fp16_param_groups", "in_backward=False"):
        optimizer.step(fp16_param_groups=copies)
    with pytest.raises(NotImplementedError, match="fp16_param_groups"):
        optimizer.step(lambda: backward(parameters_of(optimizer), 2), fp16_param_groups=copies)

    optimizer.param_groups[0]["in_backward"] = False
    optimizer.step(lambda: backward(parameters_of(optimizer), 3), fp16_param_groups=copies)
    assert_identical(copies, rounded_weights(optimizer))
