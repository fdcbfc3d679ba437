"""Each parameter counts its own steps, in an integer."""

import torch

from support.checks import assert_identical, checked_step, checked_training, snapshot, states
from support.tensors import set_gradients, train, weights


def assert_counts(optimizer, params, want):
    got = [optimizer.state[param]["step"].cpu() for param in params]
    assert_identical(got, [torch.tensor(count, dtype=torch.int64) for count in want])


def test_a_step_with_no_gradient_is_not_counted(stored_rule):
    params = weights()
    optimizer = train(stored_rule.build(params), 1)
    set_gradients(params, 1)
    params[1].grad = None
    before = [params[1].detach().clone(), states(optimizer)[1]]
    checked_step(optimizer, stored_rule)
    assert_identical([params[1].detach(), states(optimizer)[1]], before)
    checked_training(optimizer, stored_rule, steps=1, start=2)
    assert_counts(optimizer, params, [3, 2, 3])


def test_state_is_made_at_the_first_gradient(rule):
    params = weights()
    optimizer = rule.build(params)
    optimizer.step()
    assert not any(optimizer.state.get(param) for param in params)
    params[0].requires_grad_(False)
    train(optimizer, 2)
    assert not optimizer.state.get(params[0])
    params[0].requires_grad_(True)
    checked_training(optimizer, rule, steps=1, start=2)
    assert_counts(optimizer, params, [1, 3, 3])


def test_types_mixed_in_one_group(rule):
    dtypes = [torch.float32, torch.bfloat16, torch.float32, torch.float16]
    params = [weights([(70,)], dtype)[0] for dtype in dtypes]
    optimizer = rule.build(params)
    checked_training(optimizer, rule, steps=3)
    assert_counts(optimizer, params, [3, 3, 3, 3])


def test_the_default_dtype_reaches_neither_counter_nor_state(stored_rule):
    # 257 is the first integer that bf16 cannot hold.
    want = snapshot(train(stored_rule.build(weights([(9,)])), 257))
    params = weights([(9,)])
    torch.set_default_dtype(torch.bfloat16)
    optimizer = train(stored_rule.build(params), 257)
    assert_counts(optimizer, params, [257])
    assert_identical(snapshot(optimizer), want)


def test_counting_past_32_bits(rule):
    params = weights([(9,)])
    optimizer = train(rule.build(params), 1)
    optimizer.state[params[0]]["step"].fill_(2**32 - 1)
    checked_training(optimizer, rule)
    assert_counts(optimizer, params, [2**32 + 1])
