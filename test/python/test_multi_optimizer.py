"""A MultiOptimizer behaves as one optimizer over all of its members' groups."""

import copy
import math

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.stateful import Stateful
from torch.optim import lr_scheduler

from fusestep.optim import SGD, AdamW, AdamW8bit, Automagic4, Lamb, LoMo, MultiOptimizer, Prodigy
from support.checks import assert_identical, group_settings, refused, snapshot
from support.tensors import (
    DUPLICATORS,
    backward,
    parameters_of,
    set_gradients,
    through_a_file,
    train,
    weights,
)

pytestmark = pytest.mark.host_only


def make_model():
    return torch.nn.ParameterDict(zip("abcd", weights([(9, 31), (70,), (3,), (4,)]), strict=True))


def multi(first=AdamW, second=None, **keywords):
    model = make_model()
    members = {
        "one": first([{"params": [model.a]}, {"params": [model.b], "lr": 0.02}], **keywords),
        "two": (second or first)([model.c, model.d], **keywords),
    }
    return MultiOptimizer(model, members)


def single(kind=AdamW, **keywords):
    a, b, c, d = make_model().values()
    return kind([{"params": [a]}, {"params": [b], "lr": 0.02}, {"params": [c, d]}], **keywords)


def scheduled(optimizer, scheduler, steps, start=0):
    for step in range(start, start + steps):
        train(optimizer, 1, step)
        scheduler.step()
    return optimizer


def test_it_is_an_optimizer_and_stateful():
    optimizer = multi()
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert isinstance(optimizer, Stateful)
    assert (len(optimizer), optimizer.key_names) == (2, ["one", "two"])
    assert repr(optimizer).count("AdamW (") == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "schedule",
    [
        lambda each: lr_scheduler.LambdaLR(each, [lambda t, k=k: k**t for k in (0.5, 0.9, 1.1)]),
        lambda each: lr_scheduler.OneCycleLR(each, 0.1, total_steps=8),
    ],
    ids=["by group", "with betas"],
)
def test_one_scheduler_serves_all_members_even_after_a_load(schedule):
    ours, want = multi(), single()
    scheduler = schedule(ours)
    scheduled(ours, scheduler, 2)
    ours.load_state_dict(ours.state_dict())
    members = ours.optimizers_dict.values()
    assert list(map(id, ours.param_groups)) == [id(g) for m in members for g in m.param_groups]
    scheduled(ours, scheduler, 3, start=2)
    assert_identical(snapshot(ours), snapshot(scheduled(want, schedule(want), 5)))


def test_a_closure_runs_once_with_gradients_enabled():
    optimizer, losses = multi(), []

    def closure():
        backward(parameters_of(optimizer), 0, lambda loss: losses.append(loss) or loss)
        return losses[-1]

    with torch.no_grad():
        assert [optimizer.step(closure)] == losses
    assert_identical(snapshot(optimizer), snapshot(train(single(), 1)))


def test_zero_grad_reaches_every_member():
    optimizer = train(multi(), 1)
    optimizer.zero_grad(set_to_none=False)
    assert not any(param.grad.any() for param in parameters_of(optimizer))
    optimizer.zero_grad()
    assert all(param.grad is None for param in parameters_of(optimizer))


@pytest.mark.parametrize("limit", [None, 1.0])
def test_its_step_hooks_surround_those_of_the_members(limit):
    optimizer, calls = multi(max_grad_norm=limit), []
    for name, each in [("all", optimizer), ("two", optimizer.optimizers_dict["two"])]:
        each.register_step_pre_hook(lambda o, *_, n=name: calls.append((n, len(o.state))))
        each.register_step_post_hook(lambda o, *_, n=name: calls.append((n, len(o.state))))
    train(optimizer, 1)
    assert calls == [("all", 0), ("two", 0), ("two", 2), ("all", 4)]


def test_checkpoint_hooks_run_and_may_replace_the_dict():
    optimizer, calls = train(multi(), 1), []
    optimizer.register_state_dict_pre_hook(lambda _: calls.append("saving"))
    optimizer.register_state_dict_post_hook(lambda _, flat: {"wrapped": flat})
    optimizer.register_load_state_dict_pre_hook(lambda _, outer: outer["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda _: calls.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    assert calls == ["saving", "loaded"]


@pytest.mark.parametrize("unscales", [False, True])
@pytest.mark.parametrize(
    "keywords", [{}, {"max_grad_norm": 1.0}, {"second": torch.optim.AdamW}], ids=str
)
def test_an_overflow_in_one_member_skips_all(keywords, unscales):
    optimizer, scaler = multi(**keywords), torch.amp.GradScaler("cpu", init_scale=1024.0)
    for step, overflows in [(0, False), (1, True), (1, False)]:
        optimizer.zero_grad()
        backward(parameters_of(optimizer), step, scaler.scale)
        if overflows:
            optimizer.model.d.grad[0] = math.inf
        if unscales:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert_identical(snapshot(optimizer), snapshot(train(multi(**keywords), 2)))


@pytest.mark.parametrize("kind", [AdamW, Lamb])
def test_members_clip_by_one_norm(kind):
    optimizer = train(multi(kind, max_grad_norm=0.5), 2)
    optimizer.load_state_dict(optimizer.state_dict())
    train(optimizer, 1, start=2)
    assert_identical(snapshot(optimizer), snapshot(train(single(kind, max_grad_norm=0.5), 3)))
    norm = torch.cat([p.grad.flatten() for p in parameters_of(optimizer)]).double().norm()
    torch.testing.assert_close(optimizer.grad_norm, norm, rtol=1e-6, atol=0)


@pytest.mark.parametrize("limit", [None, 0.5])
def test_members_share_prodigys_distance(limit):
    ours, want = (train(make(Prodigy, max_grad_norm=limit), 1) for make in (multi, single))
    ours.load_state_dict(ours.state_dict())
    # The same gradients again, so that d grows.
    for _ in range(4):
        ours.step()
        want.step()
    assert want.param_groups[0]["d"] > 2e-6
    assert_identical(snapshot(ours), snapshot(want))


def test_members_of_two_classes_cannot_share_a_norm():
    with pytest.raises(ValueError, match="which AdamW and SGD cannot share"):
        multi(AdamW, SGD, max_grad_norm=1.0)
    optimizer = multi(AdamW, SGD)
    for group in optimizer.param_groups:
        group["max_grad_norm"] = 1.0
    set_gradients(parameters_of(optimizer))
    with refused(optimizer, ValueError, "cannot share"):
        optimizer.step()


def test_it_holds_the_updates_of_all_members():
    ours, want = multi(LoMo), single(LoMo)
    for each in (ours, want):
        with each.hold_updates():
            backward(parameters_of(each), 0)
        backward(parameters_of(each), 1)
    assert_identical(snapshot(ours), snapshot(want))


@pytest.mark.parametrize("duplicate", DUPLICATORS)
def test_a_copy_is_independent_and_goes_on_alike(duplicate):
    original = train(multi(max_grad_norm=1.0), 2)
    twin, before = duplicate(original), snapshot(original)
    train(twin, 2, start=2)
    assert_identical(snapshot(original), before)
    assert_identical(snapshot(twin), snapshot(train(original, 2, start=2)))
    assert twin.state_dict().keys() == original.state_dict().keys()


def test_the_state_dict_is_flat_and_keyed_by_name():
    optimizer = train(multi(AdamW, torch.optim.Adagrad), 1)
    flat = optimizer.state_dict()
    assert_identical(flat["state.a.exp_avg"], optimizer.state[optimizer.model.a]["exp_avg"])
    assert_identical(flat["state.d.sum"], optimizer.state[optimizer.model.d]["sum"])
    assert [flat[f"param_groups.{name}.lr"] for name in "abcd"] == [1e-3, 0.02, 0.01, 0.01]


def through_torch_save(source, target, _):
    target.load_state_dict(through_a_file(source.state_dict()))


def through_dcp(source, target, folder):
    dcp.save({"optimizer": source}, checkpoint_id=folder)
    dcp.load({"optimizer": target}, checkpoint_id=folder)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("transfer", [through_torch_save, through_dcp])
@pytest.mark.parametrize(
    ("kind", "keywords"),
    [(AdamW8bit, {"min_8bit_size": 1}), (Automagic4, {"fused": False, "polarity_history": 2})],
    ids=["AdamW8bit", "Automagic4"],
)
def test_a_resumed_run_has_the_same_bits(kind, keywords, transfer, steps, tmp_path):
    source, target = train(multi(kind, **keywords), steps), multi(kind, **keywords)
    target.model.load_state_dict(source.model.state_dict())
    transfer(source, target, tmp_path)
    want = snapshot(train(multi(kind, **keywords), steps + 2))
    for each in (source, target):
        assert_identical(snapshot(train(each, 2, start=steps)), want)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("transfer", [through_torch_save, through_dcp])
def test_a_weight_that_has_had_no_gradient_resumes(transfer, tmp_path):
    source, target = multi(), multi()
    set_gradients(parameters_of(source)[:3])
    source.step()
    target.model.load_state_dict(source.model.state_dict())
    transfer(source, target, tmp_path)
    assert_identical(snapshot(train(target, 1)), snapshot(train(source, 1)))
    assert [target.state[p]["step"] for p in parameters_of(target)] == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda flat: flat.update({"state.d.exp_avg": torch.zeros(5)}), "'two'.*has shape"),
        (lambda flat: flat.pop("state.d.exp_avg"), "'two'.*'exp_avg' is missing"),
        (lambda flat: flat.pop("param_groups.c.lr"), "'two'.*lacks 'param_groups.c.lr'"),
        (lambda flat: [flat.pop(k) for k in list(flat) if "state.d." in k], "'two'.*'d'"),
        (
            lambda flat: [flat.pop(k) for k in list(flat) if k[:7] in ("state.c", "state.d")],
            "'two'",
        ),
        (lambda flat: flat.update(single().state_dict()), "found a nested one"),
        (dict.clear, "'one'"),
    ],
    ids=["shape", "one state", "setting", "all state", "a member's state", "nested", "empty"],
)
def test_a_refused_checkpoint_changes_no_member(damage, message):
    optimizer, flat = train(multi(), 1), train(multi(eps=0.1), 3).state_dict()
    damage(flat)
    with refused(optimizer, ValueError, message):
        optimizer.load_state_dict(flat)
    assert_identical(snapshot(train(optimizer, 1, start=1)), snapshot(train(multi(), 2)))


def test_a_key_in_two_members_is_an_error():
    model = make_model()
    with pytest.warns(UserWarning, match="'one' and 'two' both step 'a'"):
        optimizer = MultiOptimizer(model, {"one": AdamW([model.a]), "two": AdamW([model.a])})
    with pytest.raises(KeyError, match=r"'two' and an earlier one both have 'param_groups\.a\."):
        optimizer.state_dict()


def test_bad_members_are_refused():
    model = make_model()
    with pytest.raises(ValueError, match="at least one member"):
        MultiOptimizer(model, {})
    with pytest.raises(ValueError, match=r"key_names is \['x'\]"):
        MultiOptimizer(model, {"one": AdamW([model.a])}, ["x"])
    with pytest.raises(TypeError, match="the member 'one' is a list"):
        MultiOptimizer(model, {"one": [model.a]})
    with pytest.raises(ValueError, match=r"'one' has a weight of shape \(9, 31\) that is not the"):
        MultiOptimizer(model, {"one": AdamW(weights())})


def test_a_new_group_comes_last_whichever_member_has_it():
    model = make_model()
    optimizer = MultiOptimizer(model, {"non_ep": AdamW([model.a]), "ep": AdamW([model.b])})
    optimizer.add_param_group({"params": model.c, "lr": 0.3})
    assert [group["lr"] for group in optimizer.param_groups] == [1e-3, 1e-3, 0.3]
    assert optimizer.optimizers_dict["non_ep"].param_groups[1] is optimizer.param_groups[2]
    assert group_settings(copy.deepcopy(optimizer)) == group_settings(optimizer)
    with refused(optimizer, ValueError, "'b' is in a parameter group already"):
        optimizer.add_param_group({"params": [model.b]})


def test_a_new_group_needs_a_member():
    model = make_model()
    optimizer = MultiOptimizer(model, {"one": AdamW([model.a]), "two": SGD([model.b])})
    with refused(optimizer, ValueError, r"optimizers_dict\[key\].add_param_group"):
        optimizer.add_param_group({"params": [model.c]})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"state_format": "dynamic8", "min_8bit_size": 1}, {}),
        ({"state_format": "dynamic8", "min_8bit_size": 1}, {"state_format": "f32"}),
        ({"amsgrad": True}, {}),
    ],
    ids=str,
)
def test_loading_converts_as_in_a_single_optimizer(first, second):
    ends = []
    for make in (multi, single):
        optimizer = make(**second)
        optimizer.load_state_dict(train(make(**first), 2).state_dict())
        ends.append(snapshot(train(optimizer, 2, start=2)))
    assert_identical(*ends)


def test_a_checkpoint_of_torchs_members_loads():
    saved, optimizer = train(multi(torch.optim.AdamW, lr=0.5), 2), multi()
    optimizer.load_state_dict(saved.state_dict())
    assert [group["lr"] for group in optimizer.param_groups] == [0.5, 0.02, 0.5]
    for ours, theirs in zip(parameters_of(optimizer), parameters_of(saved), strict=True):
        assert_identical(optimizer.state[ours]["exp_avg"], saved.state[theirs]["exp_avg"])


def test_groups_that_differ_are_not_merged():
    model = make_model()
    optimizer = MultiOptimizer(model, {"all": AdamW(model.parameters())})
    with pytest.raises(ValueError, match=r"'a' and 'b' are in one group.*lr=0.001 and lr=0.02"):
        optimizer.load_state_dict(train(multi(), 1).state_dict())


def test_it_tells_of_a_skipped_step():
    optimizer, scaler = multi(), torch.amp.GradScaler("cpu")
    for overflows in (True, False):
        optimizer.zero_grad()
        backward(parameters_of(optimizer), 0, scaler.scale)
        if overflows:
            optimizer.model.d.grad[0] = torch.inf
        scaler.step(optimizer)
        scaler.update()
        assert optimizer.step_skipped == overflows


def test_a_tied_weight_loads_under_either_name():
    def tied(*names):
        [weight] = weights([(5,)])
        model = torch.nn.Module()
        for name in names:
            model.register_parameter(name, weight)
        return MultiOptimizer(model, {"all": AdamW([weight])})

    saved, optimizer = train(tied("embed", "head"), 2), tied("head", "embed")
    optimizer.load_state_dict(saved.state_dict())
    assert_identical(*(list(each.state.values()) for each in (optimizer, saved)))
