"""Tensors that no kernel can take are refused by name, before anything is written."""

import pytest
import torch

from support.checks import assert_identical, checked_training, refused
from support.devices import placed
from support.tensors import DEVICE, in_two_groups, parameters_of, set_gradients, train, weights

CULPRIT = "parameter 1 of group 1"

UNSUPPORTED = {
    "complex": lambda: torch.ones(3, dtype=torch.complex64, device=DEVICE),
    "int32": lambda: torch.ones(3, dtype=torch.int32, device=DEVICE),
    "float64|f64": lambda: torch.ones(3, dtype=torch.float64, device=DEVICE),
    "sparse": lambda: torch.ones(3, device=DEVICE).to_sparse(),
    "meta": lambda: torch.ones(3, device="meta"),
}


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_unsupported_weight(rule, cause):
    good = weights()[:2]
    set_gradients(good)
    want = [param.detach().clone() for param in good]
    bad = UNSUPPORTED[cause]()
    bad.grad = bad.clone()
    with pytest.raises(NotImplementedError, match=CULPRIT) as caught:
        rule.build(in_two_groups([*good, bad])).step()
    caught.match(cause)
    assert_identical([param.detach() for param in good], want)


@pytest.mark.parametrize("earlier_steps", [0, 2])
@pytest.mark.parametrize("cause", ["complex", "float64|f64", "sparse"])
def test_unsupported_gradient(rule, cause, earlier_steps):
    optimizer = train(rule.build(in_two_groups(weights())), earlier_steps)
    params = parameters_of(optimizer)
    set_gradients(params)
    params[2].grad_dtype = None
    params[2].grad = UNSUPPORTED[cause]()
    with refused(optimizer, NotImplementedError, CULPRIT, cause):
        optimizer.step()
    checked_training(optimizer, rule, steps=1)


@pytest.mark.gpu
@pytest.mark.standin
def test_a_gradient_on_another_device(rule):
    optimizer = train(rule.build(in_two_groups(weights())), 1)
    params = parameters_of(optimizer)
    set_gradients(params)
    params[2].grad.data = placed(params[2].grad, None)
    with refused(optimizer, (NotImplementedError, ValueError), CULPRIT, "grad"):
        optimizer.step()


def test_a_sparse_embedding_is_called_by_its_name(rule):
    model = torch.nn.ModuleDict({"tokens": torch.nn.Embedding(5, 3, sparse=True, device=DEVICE)})
    optimizer = rule.build(model.named_parameters())
    model["tokens"](torch.tensor([1], device=DEVICE)).sum().backward()
    with refused(optimizer, NotImplementedError, r"tokens\.weight", "sparse"):
        optimizer.step()


def test_a_weight_whose_elements_share_memory(rule):
    shared = torch.ones(1, device=DEVICE)
    params = [*weights()[:2], torch.nn.Parameter(shared.expand(300))]
    with pytest.raises((NotImplementedError, ValueError), match=CULPRIT):
        train(rule.build(in_two_groups(params)), 1)
    assert shared.item() == 1
