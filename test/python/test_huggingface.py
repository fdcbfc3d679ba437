"""Hugging Face's Trainer and Accelerate, in one process."""

import math

import pytest
import torch

from support import stacks
from support.checks import assert_identical, snapshot
from support.stacks import language_model, loss_of, tokens, weights_of

pytestmark = [pytest.mark.host_only, stacks.needs("accelerate", "deepspeed", "transformers")]

SCENARIOS = stacks.Scenarios()


def build(name, model, **keywords):
    # The server that these processes are forked from does not load fusestep.
    from fusestep.optim import OptimizerFactory, build_optimizer

    if name == "factory":
        return OptimizerFactory.create(model, 2, 0.01, "muon", 0.1, (0.9, 0.95), 1e-8)
    return build_optimizer(name, model.parameters(), 0.01, **keywords)


def run_trainer(folder, optimizer=None, *, by_class=None, resume=None, **arguments):
    """`optimizer` is a function of the model."""
    from transformers import Trainer, TrainingArguments

    defaults = {
        "max_steps": 4,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "warmup_steps": 1,
        "save_steps": 2,
    }
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    model = language_model()
    data = [{"input_ids": row, "labels": row} for row in tokens(0, count=24)]
    trainer = Trainer(
        model,
        TrainingArguments(str(folder), **defaults | quiet | arguments),
        train_dataset=data,
        eval_dataset=data[:2],
        optimizers=(optimizer and optimizer(model), None),
        optimizer_cls_and_kwargs=by_class,
    )
    trainer.train(resume_from_checkpoint=resume and str(resume))
    return trainer


def assert_resumes(folder, *optimizer, **keywords):
    whole = run_trainer(folder / "whole", *optimizer, **keywords)
    resumed = run_trainer(
        folder / "resumed", *optimizer, resume=folder / "whole" / "checkpoint-2", **keywords
    )
    assert_identical(snapshot(resumed.optimizer), snapshot(whole.optimizer))
    assert {int(entry["step"]) for entry in resumed.optimizer.state.values()} == {4}
    assert loss_of(whole.model, 0) != loss_of(language_model(), 0)
    return resumed


@SCENARIOS.add()
def trainer_trains_as_with_torchs_adamw(folder):
    from fusestep.optim import AdamW

    arguments = {"weight_decay": 0.1, "save_strategy": "no"}
    ours = run_trainer(folder, by_class=(AdamW, {"lr": 0.01}), **arguments)
    theirs = run_trainer(folder, optim="adamw_torch", learning_rate=0.01, **arguments)
    assert type(ours.optimizer.optimizer) is AdamW
    torch.testing.assert_close(weights_of(ours.model), weights_of(theirs.model))


@SCENARIOS.add()
def trainer_resumes_a_class_with_8_bit_state(folder):
    from fusestep.optim import AdEMAMix8bit

    keywords = {"lr": 0.01, "min_8bit_size": 100, "rounding": "stochastic"}
    trainer = assert_resumes(folder, by_class=(AdEMAMix8bit, keywords))
    assert trainer.optimizer.state[trainer.model.lm_head.weight]["exp_avg"].dtype == torch.uint8


@SCENARIOS.add("automagic4", "factory")
def trainer_resumes_an_instance(folder, name):
    assert_resumes(folder, lambda model: build(name, model), max_grad_norm=0)


@SCENARIOS.add("steps", "no")
def trainer_resumes_a_schedule_free_rule_in_either_mode(folder, evaluation):
    arguments = {"eval_strategy": evaluation, "eval_steps": 2}
    assert_resumes(folder, lambda model: build("adamw_schedule_free", model), **arguments)


@SCENARIOS.add("lomo", "automagic4")
def trainer_accumulates_before_a_step_in_backward(folder, name):
    early, late = (
        run_trainer(
            folder,
            lambda model, early=early: build(name, model, in_backward=early),
            max_grad_norm=0,
            save_strategy="no",
        )
        for early in (True, False)
    )
    assert_identical(snapshot(early.optimizer), snapshot(late.optimizer))


def prepared(name, keywords, **arguments):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, **arguments)
    model = language_model()
    optimizer = build(name, model, **keywords)
    return accelerator, *accelerator.prepare(model, optimizer, halving(optimizer))


def halving(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


def accelerated(accelerator, model, optimizer, scheduler, batches):
    for seed in batches:
        with accelerator.accumulate(model):
            accelerator.backward(loss_of(model, seed))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    return optimizer


@SCENARIOS.add("bnb8", "automagic4", "lomo", "galore", "factory")
def accelerate_matches_a_plain_loop_and_resumes(folder, name):
    keywords = {"bnb8": {"min_8bit_size": 100}, "galore": {"rank": 4}}.get(name, {})
    model = language_model()
    plain = build(name, model, **keywords, in_backward=False)
    scheduler = halving(plain)
    for step in range(4):
        for seed in (2 * step, 2 * step + 1):
            (loss_of(model, seed) / 2).backward()
        plain.step()
        scheduler.step()
        plain.zero_grad()

    first = prepared(name, keywords, gradient_accumulation_steps=2)
    accelerated(*first, range(4))
    first[0].save_state(folder)
    assert_identical(snapshot(accelerated(*first, range(4, 8))), snapshot(plain))

    second = prepared(name, keywords, gradient_accumulation_steps=2)
    second[0].load_state(folder)
    assert_identical(snapshot(accelerated(*second, range(4, 8))), snapshot(plain))


@SCENARIOS.add("adamw", "lomo")
def accelerate_may_swap_the_weights_after_its_round_trip(_, name):
    """As it does for FSDP2, which it allows only on GPUs."""
    accelerator, model, optimizer, scheduler = prepared(name, {})
    other = language_model()
    optimizer._switch_parameters(dict(zip(model.parameters(), other.parameters(), strict=True)))
    accelerated(accelerator, other, optimizer, scheduler, range(2))
    assert_identical(snapshot(optimizer), snapshot(accelerated(*prepared(name, {}), range(2))))
    assert len(optimizer.state_dict()["state"]) == len(list(other.parameters()))


@SCENARIOS.add()
def accelerates_scaler_skips_an_overflow(_):
    from accelerate.optimizer import AcceleratedOptimizer

    # An Accelerator makes a scaler only on a GPU.
    model, scaler = language_model(), torch.amp.GradScaler("cpu", init_scale=1024.0)
    optimizer = AcceleratedOptimizer(build("adamw", model), scaler=scaler)
    for factor in (math.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, 0) * factor).backward()
        optimizer.step()
        assert optimizer.optimizer.step_skipped == (factor != 1.0)
    twin = language_model()
    plain = build("adamw", twin)
    loss_of(twin, 0).backward()
    plain.step()
    assert_identical(snapshot(optimizer), snapshot(plain))


# Last, since DeepSpeed's settings stay in force in the process.
@SCENARIOS.add()
def trainer_keeps_the_optimizer_under_zero_offload(folder):
    from fusestep.optim import CPUAdam

    stacks.import_deepspeed()
    left_to_trainer = ["train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
    config = stacks.deepspeed_config({"stage": 2} | stacks.OFFLOAD)
    config |= dict.fromkeys(left_to_trainer, "auto")
    keywords = {"by_class": (CPUAdam, {"lr": 0.01}), "deepspeed": config, "use_cpu": False}
    whole = run_trainer(folder / "whole", **keywords)
    resumed = run_trainer(folder / "resumed", resume=folder / "whole" / "checkpoint-2", **keywords)
    optimizer = resumed.model_wrapped.basic_optimizer
    assert type(optimizer) is CPUAdam
    assert [entry["step"] for entry in optimizer.state.values()] == [4, 4]
    assert_identical(weights_of(resumed.model), weights_of(whole.model))


def test_every_scenario(tmp_path):
    SCENARIOS.run(1, tmp_path)
