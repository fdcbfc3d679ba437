"""Stepping inside backward gives the bits of stepping after it, or says why it cannot."""

import copy
import gc
import threading
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support.checks import assert_identical, refused, snapshot
from support.table import ADAMW, AUTOMAGIC4, GROUPWISE, LOMO, all_but
from support.tensors import DUPLICATORS, backward, gradient, parameters_of, weights

pytestmark = pytest.mark.rules(GROUPWISE)


def build(rule, params, in_backward=True, **keywords):
    return rule.build(params, in_backward=in_backward, max_grad_norm=None, **keywords)


def pair(rule, make=weights, **keywords):
    """An optimizer that steps in backward, and one that steps after it."""
    return [build(rule, make(), early, **keywords) for early in (True, False)]


def run(optimizer, steps, start=0):
    for step in range(start, start + steps):
        backward([p for p in parameters_of(optimizer) if p.requires_grad], step)
        optimizer.step()
        optimizer.zero_grad()
    return optimizer


def assert_agree(early, late):
    assert_identical(snapshot(early), snapshot(late))


def assert_steps_in_backward(optimizer):
    params = parameters_of(optimizer)
    before = [param.detach().clone() for param in params]
    backward(params, 9)
    assert [param.grad for param in params] == [None] * len(params)
    assert not any(map(torch.equal, params, before))


def test_same_bits_as_after_backward(rule):
    early, late = (run(optimizer, 5) for optimizer in pair(rule))
    assert_agree(early, late)
    assert_steps_in_backward(early)


@pytest.mark.standin
@pytest.mark.parametrize("row", [ADAMW, AUTOMAGIC4], ids=str)
def test_same_bits_with_stochastic_rounding_and_a_master(row):
    both = pair(
        row, lambda: weights(dtype=torch.bfloat16), rounding="stochastic", master_weights="split"
    )
    assert_agree(*(run(optimizer, 4) for optimizer in both))


def test_a_schedule_takes_effect_at_once(rule):
    both = pair(rule)
    for optimizer in both:
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3)
        for step in range(4):
            run(optimizer, 1, step)
            schedule.step()
    assert_agree(*both)


@pytest.mark.parametrize("row", [ADAMW, AUTOMAGIC4], ids=str)
def test_weights_that_miss_a_pass(row):
    both = pair(row)
    for optimizer in both:
        for step in range(6):
            params = parameters_of(optimizer)
            backward(params[: 1 + step % 3] if step else params, step)
            optimizer.step()
            optimizer.zero_grad()
    assert_agree(*both)


def test_each_group_chooses_and_may_change_its_mind():
    first, *others = weights()
    optimizer = ADAMW.build([{"params": [first], "in_backward": True}, {"params": others}])
    for step, released in enumerate([[True, False, False], [False, True, True]]):
        backward([first, *others], step)
        assert [param.grad is None for param in (first, *others)] == released
        for group in optimizer.param_groups:
            group["in_backward"] = not group["in_backward"]
        optimizer.step()
        optimizer.zero_grad()
    assert_agree(optimizer, run(ADAMW.build(weights()), 2))


def test_the_gradient_is_freed_before_the_next_is_made():
    first, second = weights([(3,), (3,)])
    optimizer = build(ADAMW, [first, second])
    seen = []
    first.register_hook(lambda _: seen.append((second.grad, int(optimizer.state[second]["step"]))))
    (first.exp() * second).sum().backward()
    assert seen == [(None, 1)]


def test_an_old_graph_notices_the_update():
    [param] = weights([(3,)])
    optimizer = build(ADAMW, [param])
    stale = param.square().sum()
    run(optimizer, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_a_closure_may_run_the_pass():
    early, late = pair(AUTOMAGIC4)
    for step in range(4):
        early.step(lambda step=step: backward(parameters_of(early), step))
    assert_agree(early, run(late, 4))


def test_passes_on_several_threads():
    early, late = pair(AUTOMAGIC4, lambda: weights([(40, 50)] * 4))
    for step in range(4):
        threads = [
            threading.Thread(target=p.backward, args=[gradient(p.shape, step, index)])
            for index, p in enumerate(parameters_of(early))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        early.step()
    assert_agree(early, run(late, 4))


@pytest.mark.parametrize("holds_last", [False, True])
def test_held_gradients_accumulate(rule, holds_last):
    early, late = pair(rule)
    for step in range(0, 12, 3):
        for optimizer in (early, late):
            params = parameters_of(optimizer)
            with optimizer.hold_updates():
                backward(params, step)
                if holds_last:
                    backward(params[1:], step + 1)
            if not holds_last:
                backward(params[1:], step + 1)
            optimizer.step()
        late.zero_grad()
        assert all(param.grad is None for param in parameters_of(early))
    assert_agree(early, late)


@pytest.mark.rules(all_but(LOMO, among=GROUPWISE))
def test_a_second_gradient_is_refused_and_kept(rule):
    [param] = weights([(3,)])
    optimizer = build(rule, [("bias", param)])
    backward([param], 0)
    with refused(optimizer, RuntimeError, "'bias'", "second gradient", "hold_updates"):
        backward([param], 1)
    assert_identical(param.grad, gradient((3,), 1))
    with refused(optimizer, RuntimeError, "second gradient"):
        optimizer.step()
    optimizer.zero_grad()
    optimizer.step()
    assert_agree(run(optimizer, 1, start=1), run(build(rule, weights([(3,)]), False), 2))


def test_training_goes_on_after_a_pass_that_fails():
    optimizer = run(build(AUTOMAGIC4, weights([(3,), (3,)])), 2)
    first, second = parameters_of(optimizer)
    with first.register_hook(lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        (first.exp() * second).sum().backward()
    optimizer.zero_grad()
    optimizer.step()
    assert_steps_in_backward(optimizer)
    assert [optimizer.state[param]["step"] for param in (first, second)] == [3, 4]


def shared_layer_loss(weight, *, reentrant):
    x = gradient((2, 4), 0).requires_grad_()
    for _ in range(2):
        x = checkpoint(lambda x: (x @ weight).tanh(), x, use_reentrant=reentrant)
    return x.sum()


def test_a_shared_layer_under_checkpointing(rule):
    both = pair(rule, lambda: weights([(4, 4)]))
    for optimizer in both:
        shared_layer_loss(*parameters_of(optimizer), reentrant=False).backward()
        optimizer.step()
    assert_agree(*both)


def test_a_shared_layer_under_reentrant_checkpointing_is_refused(rule):
    optimizer = build(rule, weights([(4, 4)]))
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        shared_layer_loss(*parameters_of(optimizer), reentrant=True).backward()


def test_clipping_is_refused(rule):
    with pytest.raises(ValueError, match=r"max_grad_norm.*in_backward"):
        rule.build(weights(), in_backward=True, max_grad_norm=1.0)


def test_clipping_that_is_turned_on_later_is_refused():
    optimizer = run(build(ADAMW, weights()), 1)
    optimizer.param_groups[0]["max_grad_norm"] = 1.0
    with refused(optimizer, ValueError, "max_grad_norm"):
        backward(parameters_of(optimizer), 1)


def test_a_dropped_optimizer_takes_its_hooks_without_the_collector(rule):
    params = weights()
    gc.disable()
    try:
        watched = weakref.ref(run(build(rule, params), 2))
        assert watched() is None
    finally:
        gc.enable()
    assert not any(param._post_accumulate_grad_hooks or param._backward_hooks for param in params)
    backward(params, 0)
    assert all(param.grad is not None for param in params)


def test_the_newest_optimizer_gets_the_gradients():
    params = weights()
    old = build(ADAMW, params, lr=1.0)
    assert_agree(run(build(ADAMW, params), 2), run(ADAMW.build(weights()), 2))
    assert len(old.state) == 0
    assert_steps_in_backward(old)


@pytest.mark.parametrize("duplicate", DUPLICATORS)
def test_a_copy_hooks_its_own_weights(duplicate):
    original = run(build(AUTOMAGIC4, weights()), 3)
    before = snapshot(original)
    twin = run(duplicate(original), 2, start=3)
    assert_identical(snapshot(original), before)
    assert_agree(twin, run(original, 2, start=3))
    assert_steps_in_backward(twin)


def test_a_group_added_in_the_middle_of_a_step():
    both = [run(optimizer, 3) for optimizer in pair(AUTOMAGIC4)]
    for optimizer in both:
        backward(parameters_of(optimizer), 3)
        optimizer.add_param_group({"params": weights([(5, 6)])})
        optimizer.step()
        run(optimizer, 2, start=4)
    assert_agree(*both)
    assert_steps_in_backward(both[0])


def test_a_weight_that_thaws():
    params = weights()
    params[0].requires_grad_(False)
    optimizer = run(build(ADAMW, params), 1)
    assert not params[0].requires_grad
    params[0].requires_grad_(True)
    assert_steps_in_backward(optimizer)


@pytest.mark.parametrize("saved_early", [False, True])
def test_a_checkpoint_does_not_say_when_to_step(saved_early):
    saved = run(build(ADAMW, weights(), saved_early), 2)
    resumed = build(ADAMW, copy.deepcopy(parameters_of(saved)), not saved_early)
    resumed.load_state_dict(saved.state_dict())
    assert_agree(run(resumed, 2, start=2), run(saved, 2, start=2))
    assert_steps_in_backward(saved if saved_early else resumed)


def test_saving_in_the_middle_of_a_groups_step_warns():
    optimizer = build(AUTOMAGIC4, weights())
    backward(parameters_of(optimizer), 0)
    with pytest.warns(UserWarning, match=r"wait for step\(\)"):
        optimizer.state_dict()


def swap(params):
    """As a module does to its weights, in `to` and `load_state_dict`, if torch is told to."""
    for param in params:
        torch.utils.swap_tensors(param, torch.nn.Parameter(param.detach().clone()))


@pytest.mark.host_only
@pytest.mark.parametrize("row", [ADAMW, AUTOMAGIC4, LOMO], ids=str)
def test_a_swap_loses_no_step(row):
    early, late = (run(each, 2) for each in pair(row, lambda: weights(dtype=torch.bfloat16)))
    swap(parameters_of(early))
    assert_agree(run(early, 2, start=2), run(late, 2, start=2))
    swap(parameters_of(early))
    early.zero_grad()
    backward(parameters_of(early), 4)
    assert all(param.grad is None for param in parameters_of(early))


@pytest.mark.host_only
def test_a_new_optimizer_hooks_swapped_weights():
    params = parameters_of(build(LOMO, weights()))
    swap(params)
    assert_steps_in_backward(build(LOMO, params))
