"""What torch.optim promises of any optimizer: closures, hooks and autograd."""

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from support.checks import assert_identical, checked_step, snapshot, states
from support.table import LIKE_TORCH
from support.tensors import noise, set_gradients, train, weights


def test_the_closure_runs_once_with_gradients_enabled_before_the_update(rule):
    params, twins = weights(), weights()
    optimizer, plain = rule.build(params), rule.build(twins)
    losses = []

    def closure():
        losses.append(sum((param**2).sum() for param in params))
        losses[-1].backward()
        return losses[-1]

    with torch.no_grad():
        result = optimizer.step(closure)
    sum((twin**2).sum() for twin in twins).backward()

    assert len(losses) == 1
    assert result is losses[0]
    assert plain.step() is None
    assert_identical(snapshot(optimizer), snapshot(plain))


def test_step_hooks_run_once_on_either_side_of_the_update(rule):
    optimizer = rule.build(weights())
    start, seen = snapshot(optimizer), []
    with (
        optimizer.register_step_pre_hook(lambda opt, *_: seen.append(snapshot(opt))),
        optimizer.register_step_post_hook(lambda opt, *_: seen.append(snapshot(opt))),
        register_optimizer_step_post_hook(lambda opt, *_: seen.append(snapshot(opt))),
    ):
        end = snapshot(train(optimizer, 1))
    train(optimizer, 1)
    assert_identical(seen, [start, end, end])


def test_state_dict_hooks_may_replace_the_checkpoint(rule):
    source, target = train(rule.build(weights()), 1), rule.build(weights())
    calls = []
    source.register_state_dict_pre_hook(lambda _: calls.append("saving"))
    source.register_state_dict_post_hook(lambda _, saved: {"wrapped": saved})
    target.register_load_state_dict_pre_hook(lambda _, saved: saved["wrapped"])
    target.register_load_state_dict_post_hook(lambda opt: calls.append(states(opt)))
    target.load_state_dict(source.state_dict())
    assert len(calls) == 2
    assert calls[0] == "saving"
    assert_identical(calls[1], states(source))


@pytest.mark.parametrize("set_to_none", [True, False])
def test_trains_a_model_through_autograd(stored_rule, set_to_none):
    weight, bias = weights([(4, 8), (4,)])
    inputs = noise((16, 8), 5)
    optimizer = stored_rule.build([weight, bias])
    losses = []
    for _ in range(5):
        optimizer.zero_grad(set_to_none)
        loss = torch.nn.functional.linear(inputs, weight, bias).square().mean()
        loss.backward()
        checked_step(optimizer, stored_rule)
        losses.append(loss.item())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("earlier_steps", [0, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_backward_through_a_graph_from_before_the_step_raises(rule, earlier_steps, transposed):
    [param] = weights([(3, 5)])
    if transposed:
        param.data = param.data.T
    optimizer = train(rule.build([param]), earlier_steps)
    loss = (param * param).sum()
    train(optimizer, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_weight_that_did_not_move_keeps_its_graph(rule):
    params = weights()
    optimizer = train(rule.build(params), 1)
    loss = (params[1] * params[1]).sum()
    params[1].grad = None
    optimizer.step()
    loss.backward()
    assert_identical(params[1].grad, 2 * params[1].detach())


@pytest.mark.rules(LIKE_TORCH)
def test_the_step_leaves_gradients_alone(stored_rule):
    params = weights()
    optimizer = stored_rule.build(params)
    set_gradients(params)
    grads = [param.grad for param in params]
    want = [grad.clone() for grad in grads]
    optimizer.step()
    assert all(param.grad is grad for param, grad in zip(params, grads, strict=True))
    assert_identical(grads, want)
