"""What the Automagic classes do round their rule: rates, checkpoints and gradients."""

import inspect

import pytest
import torch

from fusestep.optim import Automagic3, Automagic4
from support.checks import assert_identical, refused, snapshot, states
from support.tensors import DEVICE, parameter, parameters_of, set_gradients, train, twins, weights

DEFAULTS = {
    "lr": 1e-6,
    "min_lr": 1e-8,
    "max_lr": 1e3,
    "beta2": 0.999,
    "eps": 1e-30,
    "clip_threshold": 1.0,
    "weight_decay": 0.0,
    "polarity_history": 8,
    "fused": True,
}


@pytest.fixture(params=[Automagic3, Automagic4])
def cls(request):
    return request.param


def test_signature(cls):
    extra = {"sensitivity_quantile": 0.9, "step_target": 0.1} if cls is Automagic4 else {}
    _, *named, _ = inspect.signature(cls).parameters.values()
    assert [(p.name, p.default) for p in named] == list((DEFAULTS | extra).items())


def test_rates_start_from_lr_within_the_limits(cls):
    groups = [{"params": [p], "lr": lr} for p, lr in zip(weights(), (0.0, 0.5, 8.0), strict=True)]
    optimizer = cls(groups, min_lr=0.25, max_lr=3.0)
    for _ in range(2):
        assert optimizer.get_learning_rates() == [0.25, 0.5, 3.0]
        assert optimizer.get_avg_learning_rate() == 1.25
        train(optimizer, 1)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("make", [float, torch.tensor], ids=["float", "tensor"])
def test_a_later_lr_has_no_effect(cls, steps, make):
    changed, left = (train(cls(weights(), make(0.125), polarity_history=2), steps) for _ in "ab")
    changed.param_groups[0]["lr"] *= 4
    assert changed.get_learning_rates() == left.get_learning_rates()
    assert_identical(*(snapshot(train(each, 3, steps)) for each in (changed, left)))
    assert changed.get_learning_rates() == left.get_learning_rates() != [0.125]


@pytest.mark.parametrize(
    ("keywords", "in_group", "early"),
    [
        ({}, {}, True),
        ({"fused": False}, {}, False),
        ({"in_backward": False}, {}, False),
        ({}, {"fused": False}, False),
    ],
)
def test_fused_says_when_the_gradient_is_used_and_released(cls, keywords, in_group, early):
    [param] = weights([(3, 4)])
    optimizer = cls([{"params": [param]} | in_group], **keywords)
    param.sum().backward()
    assert (param.grad is None) == (param in optimizer.state) == early
    optimizer.step()
    assert (param.grad, optimizer.state[param]["step"]) == (None, 1)


@pytest.mark.parametrize("steps", [0, 4])
def test_the_constructor_wins_over_a_checkpoint_except_for_the_rate(cls, steps):
    saved = train(cls(weights(), 0.125, beta2=0.5, polarity_history=2, fused=False), steps)
    resumed = cls(twins(parameters_of(saved)), 0.5, beta2=0.75, polarity_history=2, max_lr=9.0)
    settings = dict(resumed.defaults)
    resumed.load_state_dict(saved.state_dict())
    assert resumed.param_groups[0].items() >= settings.items()
    assert resumed.get_learning_rates() == saved.get_learning_rates()
    saved.param_groups[0].update(beta2=0.75, max_lr=9.0)
    assert_identical(*(snapshot(train(each, 2, steps)) for each in (resumed, saved)))


@pytest.mark.parametrize("by_loading", [False, True])
@pytest.mark.parametrize(("before", "after"), [(3, 9), (9, 3)])
def test_a_new_history_restarts_the_window(by_loading, before, after):
    optimizer = saved = train(Automagic3(weights(), 0.125, polarity_history=before), before + 1)
    [rate] = saved.get_learning_rates()
    if by_loading:
        optimizer = Automagic3(parameters_of(saved), polarity_history=after)
        optimizer.load_state_dict(saved.state_dict())
    else:
        optimizer.param_groups[0]["polarity_history"] = after
    assert train(optimizer, after - 1).get_learning_rates() == [rate]
    assert train(optimizer, 1).get_learning_rates() != [rate]
    fresh = train(Automagic3(weights(), polarity_history=after), 1)
    assert list(map(set, states(optimizer))) == list(map(set, states(fresh)))


def test_a_checkpoint_that_has_lost_its_window_is_refused():
    optimizer = train(Automagic3(weights()), 2)
    checkpoint = optimizer.state_dict()
    checkpoint["state"][1] = {k: v for k, v in checkpoint["state"][1].items() if k != "signs_0"}
    with refused(optimizer, ValueError, "parameter 1", "'signs_0' is missing"):
        optimizer.load_state_dict(checkpoint)


# A sum of 1 and then 64 terms, each of which rounding to nearest would lose.
SIZE, TERMS = 4096, 64


def accumulate(param, term):
    param.backward(torch.ones_like(param))
    for _ in range(TERMS):
        param.backward(torch.full_like(param, term))
    return param.grad.clone()


def narrow(dtype=torch.bfloat16):
    return parameter(torch.zeros(SIZE), dtype)


@pytest.mark.standin
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_small_gradients_accumulate_without_bias(dtype):
    param, unit = narrow(dtype), torch.finfo(dtype).eps
    optimizer = Automagic4([param], fused=False)
    carries = (accumulate(param, unit / 4).double() - 1) / unit
    # With fresh bits for each term the carries are binomial. Both bounds are five deviations.
    variance = TERMS * 3 / 16
    assert abs(carries.mean() - TERMS / 4) < 5 * (variance / SIZE) ** 0.5
    assert abs(carries.var() / variance - 1) < 5 * (2 / SIZE) ** 0.5
    optimizer.step()
    assert param.grad is None


def test_rounding_to_nearest_accumulates_as_autograd_does():
    param = narrow()
    optimizer = Automagic4([param], fused=False, rounding="nearest")
    assert_identical(accumulate(param, 2**-9), torch.ones_like(param))
    assert len(optimizer.state) == 0


def test_the_bits_of_a_sum_depend_on_seed_weight_and_step_alone():
    params, others = [narrow(), narrow()], [narrow(), narrow()]
    optimizer = Automagic3(params, fused=False)
    sums = [accumulate(param, 2**-9) for param in params]
    optimizer.step()
    checkpoint = optimizer.state_dict()
    sums.append(accumulate(params[0], 2**-9))
    for seed in (None, 1):
        torch.manual_seed(123)
        resumed = Automagic3(others, fused=False, seed=seed)
        resumed.load_state_dict(checkpoint)
        resumed.zero_grad()
        sums.append(accumulate(others[0], 2**-9))
    assert_identical(sums.pop(3), sums[2])
    assert len({tuple(total.tolist()) for total in sums}) == 4


def test_held_gradients_accumulate_alike():
    early, late = narrow(), narrow()
    optimizers = [Automagic3([early], 0.125), Automagic3([late], 0.125, fused=False)]
    with optimizers[0].hold_updates():
        assert_identical(accumulate(early, 2**-9), accumulate(late, 2**-9))
    for param, optimizer in zip((early, late), optimizers, strict=True):
        param.backward(torch.full_like(param, 2**-9))
        optimizer.step()
    assert_identical(*map(snapshot, optimizers))


def test_a_pass_that_fails_leaves_nothing_behind_zero_grad():
    param = narrow()
    optimizer = Automagic4([param], fused=False)
    param.sum().backward()
    with param.register_hook(lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        param.sum().backward()
    optimizer.zero_grad()
    param.sum().backward()
    assert_identical(param.grad, torch.ones_like(param))


def test_autograd_grad_leaves_the_sum_alone():
    param = narrow()
    optimizer = Automagic4([param], fused=False)
    set_gradients(parameters_of(optimizer))
    total, want = param.grad, param.grad.clone()
    [other] = torch.autograd.grad(param.sum(), param)
    assert param.grad is total
    assert_identical([total, other], [want, torch.ones(SIZE, dtype=param.dtype, device=DEVICE)])


def test_the_rate_follows_new_limits_at_once(cls):
    optimizer = train(cls(weights(), 0.125), 2)
    optimizer.param_groups[0]["max_lr"] = 0.0625
    assert optimizer.get_learning_rates() == [0.0625]


def test_fused_cannot_be_changed_later(cls):
    optimizer = cls(weights())
    optimizer.param_groups[0]["fused"] = False
    with refused(optimizer, ValueError, "'fused'", "'in_backward'"):
        optimizer.step()
