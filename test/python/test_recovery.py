"""Saving, loading and refused steps keep all of the state, also in unusual company."""

import pytest
import torch

from fusestep import optim
from support.checks import assert_identical, refused, states
from support.table import RULES
from support.tensors import DEVICE, train, weights


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_an_option_set_before_saving_reaches_past_a_tied_weight():
    def build():
        first, *others = weights()
        return optim.AdamW([first, first, *others])

    optimizer = train(build(), 1)
    optimizer.param_groups[0]["amsgrad"] = True
    resumed = build()
    resumed.load_state_dict(optimizer.state_dict())
    assert all("max_exp_avg_sq" in state for state in states(resumed))


def test_a_refused_step_converts_no_state():
    optimizer = train(optim.SGD(weights(), momentum=0.9, nesterov=True), 2)
    optimizer.param_groups[0].update(state_format="dynamic8", min_8bit_size=1, dampening=0.5)
    with refused(optimizer, ValueError, "nesterov"):
        optimizer.step()


def test_adamw_keeps_the_f32_state_of_cpuadam_under_bf16_weights():
    saved = train(optim.CPUAdam(weights(dtype=torch.bfloat16)), 2)
    resumed = optim.AdamW(weights(dtype=torch.bfloat16))
    resumed.load_state_dict(saved.state_dict())
    assert_identical(states(resumed), states(saved))


@pytest.mark.host_only
def test_a_capturable_checkpoint_loads_on_the_host():
    saved = train(optim.AdamW(weights()), 1)
    checkpoint = saved.state_dict()
    checkpoint["param_groups"][0]["capturable"] = True
    resumed = optim.AdamW(weights())
    resumed.load_state_dict(checkpoint)
    assert_identical(states(resumed), states(saved))


@pytest.mark.gpu
@pytest.mark.standin
def test_a_rate_on_the_gpu_stays_the_same_tensor():
    rule = RULES[0]
    rate = torch.tensor(0.5, device=DEVICE)
    resumed = rule.build(weights(), lr=rate)
    resumed.load_state_dict(train(rule.build(weights(), lr=0.25), 1).state_dict())
    assert resumed.param_groups[0]["lr"] is rate
    assert rate.item() == 0.25
