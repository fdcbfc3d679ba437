"""Stepping in backward on two ranks, which are real processes that talk over loopback."""

import contextlib
import datetime
import os
import traceback

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from support import processes

pytestmark = pytest.mark.host_only

RANKS = 2
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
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
    # The server that these processes are forked from does not load fusestep.
    import fusestep.optim

    return getattr(fusestep.optim, name)(model.named_parameters(), lr=0.01, **keywords)


def assert_matches_stepping_after(name, iteration, dtype=torch.float32, **wrapping):
    digests = []
    for early in (True, False):
        model = DistributedDataParallel(Model(dtype), bucket_cap_mb=1e-4, **wrapping)
        optimizer = build(name, model, in_backward=early)
        if early:
            optimizer.register_ddp_hook(model)
        for step in range(4):
            iteration(model, optimizer, step)
            assert all(param.grad is None for param in model.parameters()) == early
            if not (early and name == "LoMo"):
                optimizer.step()
                optimizer.zero_grad()
        digests.append(processes.digest(optimizer))
    everywhere = [None] * RANKS
    dist.all_gather_object(everywhere, digests)
    assert everywhere == [[digests[1]] * 2] * RANKS


def one_pass(model, optimizer, step):
    model(step).backward()


@scenario
def the_hook_averages_first():
    for name in ("AdamW", "LoMo"):
        assert_matches_stepping_after(name, one_pass)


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


def run_rank(folder):
    """Each scenario's traceback, or None. After a failure the ranks are out of step."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), RANKS)
    rank, timeout = store.add("rank", 1) - 1, datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=timeout)
    outcomes = {}
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(dist.destroy_process_group)
        for name, function in SCENARIOS.items():
            try:
                outcomes[name] = function()
            except (Exception, pytest.fail.Exception):
                outcomes[name] = traceback.format_exc()
                break
    return outcomes


def test_every_scenario(tmp_path):
    # Starting the ranks costs more than all the scenarios, so they share one start.
    for exit_code, outcomes in processes.run_many(RANKS, run_rank, tmp_path):
        assert exit_code == 0
        for name, failure in outcomes.items():
            assert failure is None, f"{name}\n{failure}"
        assert outcomes.keys() == SCENARIOS.keys()


def test_the_hook_needs_a_wrapped_model():
    model = Model()
    with pytest.raises(TypeError, match="DistributedDataParallel, found a Model"):
        build("AdamW", model, in_backward=True).register_ddp_hook(model)
