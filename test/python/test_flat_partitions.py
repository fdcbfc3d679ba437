"""Which rules may step a flat copy of their weights, such as ZeRO puts in their place."""

import copy

import pytest
import torch

import fusestep
from fusestep.optim import AdamW, Lamb, available_optimizers, build_optimizer
from support.bundles import compile_bundle
from support.checks import assert_identical, refused
from support.tensors import parameters_of, set_gradients, train, weights

pytestmark = pytest.mark.host_only

MATRICES = [(9, 31), (6, 5)]
ELEMENTWISE = {"adam", "adamw", "ademamix", "lomo", "sgd", "adagrad", "adadelta", "adamax", "asgd"}
ELEMENTWISE |= {"nadam", "radam", "rmsprop", "rprop", "lion", "adopt", "adan"}
# Without decay, which is its default, it takes no norms.
ELEMENTWISE.add("lars")


def joined(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def flatten(optimizer):
    [group] = optimizer.param_groups
    group["params"] = [joined(group["params"]).requires_grad_()]
    return group["params"][0]


def assert_refuses(optimizer):
    set_gradients([flatten(optimizer)])
    for _ in range(2):
        with refused(optimizer, NotImplementedError, "flat partitions"):
            optimizer.step()


@pytest.mark.parametrize("name", available_optimizers())
def test_a_rule_steps_as_on_whole_tensors_or_refuses(name):
    whole, optimizer = (
        build_optimizer(name, weights(MATRICES), 0.01, in_backward=False, max_grad_norm=None)
        for _ in range(2)
    )
    if hasattr(optimizer, "train"):
        optimizer.train()
    if optimizer.param_groups[0]["fusestep_rule"] not in ELEMENTWISE:
        assert_refuses(optimizer)
        return
    flat, params = flatten(optimizer), parameters_of(whole)
    for step in range(3):
        train(whole, 1, step)
        flat.grad = joined(param.grad for param in params)
        optimizer.step()
    assert_identical(flat.detach(), joined(params))


@pytest.mark.parametrize(
    "factor", ["1 / max(abs(%g) over tensor)", "size(row)", "mean(%g over group)"]
)
def test_the_plan_decides_for_a_rule_of_ones_own(factor, tmp_path):
    spec = tmp_path / "own.mlir"
    spec.write_text(
        f"""optim.rule @own(%p: param, %g: grad) {{
          %scaled = optim.option "scaled" = false
          optim.update %p = %p - select(%scaled, {factor}, 0.5) * %g
        }}"""
    )
    kind = fusestep.load(spec)
    assert_refuses(kind(weights(MATRICES), scaled=True))
    optimizer = kind(weights(MATRICES))
    flat = flatten(optimizer)
    before = flat.detach().clone()
    train(optimizer, 1)
    assert_identical(flat.detach(), before - 0.5 * flat.grad)


def test_vectors_are_not_joined_either():
    assert_refuses(Lamb(weights([(4,), (5,)])))


def test_neither_a_copy_nor_a_load_hides_the_partitions():
    assert_refuses(copy.deepcopy(Lamb(weights(MATRICES))))
    optimizer = AdamW(weights(MATRICES), max_grad_norm=1.0)
    flatten(optimizer)
    optimizer.load_state_dict(optimizer.state_dict())
    assert_refuses(optimizer)


@pytest.mark.parametrize("shapes", [MATRICES, [(4,), (5,)]], ids=str)
def test_copies_that_keep_their_shapes_are_stepped(shapes):
    optimizer = Lamb(weights(shapes))
    optimizer.param_groups[0]["params"] = [w.detach().requires_grad_() for w in weights(shapes)]
    want = train(Lamb(weights(shapes)), 2)
    assert_identical(parameters_of(train(optimizer, 2)), parameters_of(want))


def test_a_bundle_says_why_it_is_refused(tmp_path):
    optimizer = fusestep.load(compile_bundle(tmp_path, "sgd"))(weights(MATRICES))
    set_gradients([flatten(optimizer)])
    with refused(optimizer, NotImplementedError, "flat partitions", "in place of a bundle"):
        optimizer.step()
