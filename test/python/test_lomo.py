"""LoMo, for which each backward pass is a whole step."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fusestep.optim import LoMo
from support.checks import assert_identical
from support.tensors import gradient, parameter, weights


@pytest.mark.standin
def test_passes_by_hand_without_step():
    param = parameter([2.0])
    optimizer = LoMo([param], lr=0.5, weight_decay=0.5)
    for want in (0.75 * 2 - 1, 0.75 * 0.5 - 1):
        (2 * param).backward()
        assert (param.item(), param.grad) == (want, None)
    assert optimizer.state[param].keys() == {"step"}


def test_defaults():
    group = LoMo(weights()).param_groups[0]
    assert (group["lr"], group["weight_decay"], group["in_backward"]) == (1e-3, 0.0, True)


def test_follows_a_scheduler():
    param = parameter([0.0])
    optimizer = LoMo([param], lr=1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(3):
        param.sum().backward()
        optimizer.step()
        schedule.step()
    assert param.item() == -1.75


def test_step_only_runs_its_closure():
    param = parameter([2.0])
    param.grad = stray = torch.ones_like(param)
    assert LoMo([param]).step(lambda: 7.0) == 7.0
    assert param.item() == 2.0
    assert param.grad is stray


def test_out_of_backward_it_is_an_ordinary_optimizer():
    param = parameter([2.0])
    optimizer = LoMo([param], lr=0.5, in_backward=False, max_grad_norm=1.0)
    (4 * param).backward()
    assert param.item() == 2.0
    optimizer.step()
    assert param.item() == pytest.approx(1.5, abs=5e-7)


@pytest.mark.parametrize("ending", ["pass", "step"])
def test_held_gradients_are_applied_once(ending):
    always, early = parameter([0.0]), parameter([0.0])
    optimizer = LoMo([always, early], lr=0.5)
    with optimizer.hold_updates():
        (always + 4 * early).backward()
        (2 * always).backward()
    assert (always.item(), early.item()) == (0, 0)
    if ending == "pass":
        (0 * always).backward()
    else:
        optimizer.step()
    assert (always.item(), early.item()) == (-1.5, -2)
    assert [optimizer.state[param]["step"] for param in (always, early)] == [1, 1]


def checkpointed_loss(layers, *, reentrant):
    x = gradient((2, 4), 0).requires_grad_()
    for weight in layers:
        x = checkpoint(lambda x, weight=weight: (x @ weight).tanh(), x, use_reentrant=reentrant)
    return x.sum()


@pytest.mark.parametrize(("reentrant", "order"), [(True, [0, 1]), (False, [0, 1, 0])])
def test_passes_under_checkpointing(reentrant, order):
    early, late = weights([(4, 4)] * 2), weights([(4, 4)] * 2)
    optimizers = [LoMo(early, lr=0.5), LoMo(late, lr=0.5, in_backward=False)]
    for _ in range(3):
        for params in (early, late):
            checkpointed_loss([params[i] for i in order], reentrant=reentrant).backward()
        optimizers[1].step()
        optimizers[1].zero_grad()
    assert_identical(early, late)


def test_a_shared_layer_under_reentrant_checkpointing_is_refused():
    [weight] = weights([(4, 4)])
    optimizer = LoMo([weight])
    with pytest.raises(RuntimeError, match=r"in the same pass.*use_reentrant=False"):
        checkpointed_loss([weight, weight], reentrant=True).backward()
    optimizer.zero_grad()
    checkpointed_loss([weight, weight], reentrant=False).backward()
    assert optimizer.state[weight]["step"] == 2
