"""Stepping in backward on two ranks, which are real processes that talk over loopback."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from fusestep.optim import MultiOptimizer, build_optimizer
from support import processes, ranks
from support.everything import RULE_NAMES
from support.tensors import parameters_of

pytestmark = pytest.mark.host_only

RANKS = 2
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


class Model(torch.nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(6, 6, dtype=dtype) for _ in range(3))

    def forward(self, seed, depth=3):
        generator = torch.Generator().manual_seed(RANKS * seed + dist.get_rank())
        x = torch.randn(4, 6, generator=generator).to(self.layers[0].weight.dtype)
        for layer in self.layers[:depth]:
            x = layer(x).tanh()
        return x.square().sum()


def build(name, model, **keywords):
    named = [pair for pair in model.named_parameters() if name != "muon" or pair[1].ndim > 1]
    optimizer = build_optimizer(name, named, 0.01, max_grad_norm=None, **keywords)
    if hasattr(optimizer, "train"):
        optimizer.train()
    return optimizer


def assert_matches_stepping_after(name, iteration, dtype=torch.float32, **wrapping):
    digests = []
    for early in (True, False):
        model = DistributedDataParallel(Model(dtype), bucket_cap_mb=1e-4, **wrapping)
        optimizer = build(name, model, in_backward=early)
        if early:
            optimizer.register_ddp_hook(model)
        for step in range(4):
            iteration(model, optimizer, step)
            assert all(param.grad is None for param in parameters_of(optimizer)) == early
            if not (early and name == "lomo"):
                optimizer.step()
                optimizer.zero_grad()
        digests.append(processes.digest(optimizer))
    everywhere = [None] * RANKS
    dist.all_gather_object(everywhere, digests)
    assert everywhere == [[digests[1]] * 2] * RANKS


def one_pass(model, optimizer, step):
    model(step).backward()


@scenario
def replicas_round_alike():
    assert_matches_stepping_after("Automagic4", one_pass, torch.bfloat16)


@scenario
def gradients_as_views_of_buckets():
    assert_matches_stepping_after("AdamW", one_pass, gradient_as_bucket_view=True)


@scenario
def a_static_graph():
    assert_matches_stepping_after("AdamW", one_pass, static_graph=True)


@scenario
def layers_that_one_rank_or_none_uses():
    def iteration(model, optimizer, step):
        model(step, depth=1 + dist.get_rank()).backward()

    assert_matches_stepping_after("AdamW", iteration, find_unused_parameters=True)


@scenario
def accumulation_under_no_sync_or_a_hold():
    def iteration(model, optimizer, step):
        with model.no_sync() if step % 2 else optimizer.hold_updates():
            model(10 + step).backward()
        model(step).backward()

    assert_matches_stepping_after("AdamW", iteration)


@scenario
def without_the_hook_nothing_moves():
    model = DistributedDataParallel(Model())
    optimizer = build("AdamW", model, in_backward=True)
    before = processes.digest(optimizer)
    with pytest.raises(RuntimeError, match=r"layers\.2.*register_ddp_hook"):
        model(0).backward()
    assert processes.digest(optimizer) == before


@scenario
def weights_without_replicas_may_opt_out():
    model = Model()
    optimizer = build("AdamW", model, in_backward="local")
    model(0).backward()
    assert [state["step"] for state in optimizer.state.values()] == [1] * 6


@scenario
def the_model_outlives_its_optimizer():
    model = DistributedDataParallel(Model())
    build("AdamW", model, in_backward=True).register_ddp_hook(model)
    model(0).backward()
    mine = model.module.layers[0].weight.grad
    total = mine.clone()
    dist.all_reduce(total)
    assert torch.equal(total, RANKS * mine)


@scenario
def two_members_share_the_hook():
    ends = []
    for early in (True, False):
        model = DistributedDataParallel(Model())
        layers = model.module.layers
        members = {
            "first": build("AdamW", layers[:1], in_backward=early),
            "rest": build("SGD", layers[1:], in_backward=early),
        }
        optimizer = MultiOptimizer(model, members)
        if early:
            optimizer.register_ddp_hook(model)
        model(0).backward()
        assert all(param.grad is None for param in model.parameters()) == early
        optimizer.step()
        ends.append([processes.digest(member) for member in members.values()])
    assert ends[0] == ends[1]


def run_scenarios(names):
    for name in names:
        assert_matches_stepping_after(name, one_pass)
    for function in SCENARIOS:
        function()


def test_every_scenario(request):
    # Starting the ranks costs more than all the scenarios, so they share one start.
    # Prodigy refuses to step in backward.
    every = [name for name in RULE_NAMES if name != "prodigy"]
    names = every if request.config.getoption("exhaustive") else ["adamw", "lomo"]
    ranks.run(RANKS, run_scenarios, names)


def test_the_hook_needs_a_wrapped_model():
    model = Model()
    with pytest.raises(TypeError, match="DistributedDataParallel, found a Model"):
        build("AdamW", model, in_backward=True).register_ddp_hook(model)
