"""Two ranks under DeepSpeed's engine, and under Accelerate, with an optimizer from here."""

import math

import pytest
import torch
import torch.distributed as dist

from support import stacks
from support.checks import assert_identical

pytestmark = [pytest.mark.host_only, stacks.needs("accelerate", "deepspeed")]

RANKS = 2
SCENARIOS = stacks.Scenarios()
LAYOUTS = {
    "stage 1": {"stage": 1},
    "stage 2": {"stage": 2},
    # A group is then stepped in several pieces.
    "stage 3": {"stage": 3, "sub_group_size": 40},
    "stage 1, offload": {"stage": 1} | stacks.OFFLOAD,
    "stage 2, offload": {"stage": 2} | stacks.OFFLOAD,
    "stage 3, offload": {"stage": 3} | stacks.OFFLOAD,
}


def make_model():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(7, 13), torch.nn.Tanh(), torch.nn.Linear(13, 5)]
    return torch.nn.Sequential(*layers)


def groups_of(model):
    return [
        {"params": [model[0].weight, model[2].weight], "weight_decay": 0.1},
        {"params": [model[0].bias, model[2].bias], "weight_decay": 0.0},
    ]


def loss_of(model, batch, rank, dtype=torch.float32):
    x = torch.randn(4, 7, generator=torch.Generator().manual_seed(RANKS * batch + rank))
    return (model(x.to(dtype)).float() - 1).square().mean()


def halving(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


def start(name, zero, *, bf16=False, born_sharded=False, **keywords):
    # The server that these processes are forked from does not load fusestep.
    from fusestep.optim import build_optimizer

    deepspeed = stacks.import_deepspeed()
    config = stacks.deepspeed_config(zero) | {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0.5,
        "bf16": {"enabled": bf16},
    }
    model = make_model()
    if born_sharded:
        deepspeed.zero.Init(model, dtype=torch.float32)
        assert not any(weight.numel() for weight in model.parameters())
    optimizer = build_optimizer(name, groups_of(model), 0.01, **keywords)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=halving(optimizer), config=config
    )
    assert engine.basic_optimizer is optimizer
    return engine


def train(engine, steps):
    dtype = next(engine.parameters()).dtype
    for batch in (2 * step + half for step in steps for half in (0, 1)):
        engine.backward(loss_of(engine, batch, dist.get_rank(), dtype))
        engine.step()
    return engine


def weights_of(engine):
    from deepspeed import zero

    with zero.GatheredParameters(list(engine.parameters())):
        return stacks.weights_of(engine.module)


def in_one_process(kind, limit=0.5):
    model = make_model()
    optimizer = kind(groups_of(model), lr=0.01)
    scheduler = halving(optimizer)
    for step in range(4):
        losses = [loss_of(model, 2 * step + half, rank) for half in (0, 1) for rank in (0, 1)]
        torch.stack(losses).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), limit)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return stacks.weights_of(model)


def train_twice(folder, *arguments, **keywords):
    """The weights after four steps, which a run resumed after two must have too."""
    whole = train(start(*arguments, **keywords), range(2))
    whole.save_checkpoint(folder)
    want = weights_of(train(whole, range(2, 4)))
    resumed = start(*arguments, **keywords)
    resumed.load_checkpoint(folder)
    assert_identical(weights_of(train(resumed, range(2, 4))), want)
    return resumed


@SCENARIOS.add(*LAYOUTS)
def cpu_adam_matches_torch_in_one_process_and_resumes(folder, layout):
    engine = train_twice(folder, "cpuadam", LAYOUTS[layout])
    torch.testing.assert_close(weights_of(engine), in_one_process(torch.optim.AdamW))


@SCENARIOS.add("stage 2, offload", "stage 3")
def bf16_weights_with_8_bit_state_resume(folder, layout):
    keywords = {"state_format": "dynamic8", "min_8bit_size": 1}
    engine = train_twice(folder, "cpuadam", LAYOUTS[layout], bf16=True, **keywords)
    entries = engine.basic_optimizer.state.values()
    assert {(int(e["step"]), e["exp_avg"].dtype) for e in entries} == {(4, torch.uint8)}


@SCENARIOS.add()
def lomo_trains_after_backward(_):
    engine = train(start("lomo", LAYOUTS["stage 2"], in_backward=False), range(4))
    torch.testing.assert_close(weights_of(engine), in_one_process(torch.optim.SGD))


@SCENARIOS.add(False, True)
def without_zero_tensors_keep_their_shapes(_, bf16):
    engine = train(start("adafactor", {"stage": 0}, bf16=bf16), range(4))
    if bf16:
        assert "row_var" in next(iter(engine.basic_optimizer.state.values()))
    else:
        torch.testing.assert_close(weights_of(engine), in_one_process(torch.optim.Adafactor))


def assert_refused(message, *arguments, **keywords):
    engine = start(*arguments, **keywords)
    before = weights_of(engine)
    with pytest.raises(NotImplementedError, match=message):
        train(engine, range(1))
    assert_identical(weights_of(engine), before)


@SCENARIOS.add("stage 1", "stage 2, offload", "stage 3")
def what_partitions_would_spoil_is_refused(_, layout):
    zero = LAYOUTS[layout]
    assert_refused("Lamb has been given flat partitions.*whole tensors", "lamb", zero)
    assert_refused("Automagic4 has been given flat partitions", "automagic4", zero)
    assert_refused("gradient_clipping", "cpuadam", zero, max_grad_norm=1.0)
    assert_refused("LoMo steps in backward.*in_backward=False", "lomo", zero)


@SCENARIOS.add()
def weights_may_be_sharded_before_the_optimizer_is_made(_):
    engine = train(start("cpuadam", LAYOUTS["stage 3"], born_sharded=True), range(4))
    torch.testing.assert_close(weights_of(engine), in_one_process(torch.optim.AdamW))
    assert_refused("flat partitions", "galore", LAYOUTS["stage 3"], born_sharded=True)


@SCENARIOS.add()
def without_zero_stepping_in_backward_is_refused(_):
    with pytest.raises(RuntimeError, match="replicas would diverge"):
        train(start("lomo", {"stage": 0}), range(1))
    with pytest.raises(NotImplementedError, match="replaced by copies"):
        train(start("lomo", {"stage": 0}, bf16=True), range(1))


@SCENARIOS.add()
def accelerates_ddp_needs_the_hook_to_step_in_backward(_):
    from accelerate import Accelerator

    from fusestep.optim import LoMo

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)

    def run(hooked):
        model = make_model()
        inner = LoMo(groups_of(model), 0.01)
        model, optimizer = accelerator.prepare(model, inner)
        scheduler = halving(inner)
        if hooked:
            inner.register_ddp_hook(model)
        for batch in range(8):
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model, batch, dist.get_rank()))
                optimizer.step()
            if accelerator.sync_gradients:
                scheduler.step()
        return stacks.weights_of(model.module)

    torch.testing.assert_close(run(True), in_one_process(torch.optim.SGD, limit=math.inf))
    with pytest.raises(RuntimeError, match="replicas would diverge"):
        run(False)


def test_every_scenario(tmp_path):
    SCENARIOS.run(RANKS, tmp_path)
