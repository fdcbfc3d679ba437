"""A call or checkpoint written for the original class means the same here."""

import inspect

import pytest
import torch

import fusestep.optim
from support.checks import assert_identical, checked_training, states
from support.storage import formats_of
from support.table import CLASSES, Row
from support.tensors import DEVICE, parameter, train, weights


def deepspeed_cpu_adam(
    model_params,
    lr=1e-3,
    bias_correction=True,
    betas=(0.9, 0.999),
    eps=1e-8,
    weight_decay=0,
    amsgrad=False,
    adamw_mode=True,
    fp32_optimizer_states=True,
):
    """The signature of DeepSpeedCPUAdam, spelled out because DeepSpeed is slow to import."""


def original_parameters(row):
    if row.class_name == "CPUAdam":
        original = deepspeed_cpu_adam
    else:
        original = row.torch_class or getattr(
            pytest.importorskip("bitsandbytes.optim"), row.class_name
        )
    return inspect.signature(original).parameters


def own_parameters(row):
    return inspect.signature(getattr(fusestep.optim, row.class_name)).parameters


def positional(parameters):
    return [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]


# The catalogue's classes have a file to themselves.
@pytest.fixture(params=[row for row in CLASSES if not row.has_original], ids=lambda r: r.class_name)
def row(request):
    return request.param


def test_positional_arguments_keep_their_order(row):
    assert positional(own_parameters(row)) == positional(original_parameters(row))


def test_every_argument_keeps_its_default(row):
    want = {name: p.default for name, p in original_parameters(row).items()}
    got = {name: p.default for name, p in own_parameters(row).items() if name in want}
    if row.class_name == "Adam":
        # It is settled by `optim_bits`.
        group = fusestep.optim.Adam(weights()).param_groups[0]
        got["decoupled_weight_decay"] = group["decoupled_weight_decay"]
    assert got == want


@pytest.mark.parametrize(
    ("keywords", "want"),
    [
        ({}, 0.9),
        ({"optim_bits": 8}, 1.05),
        ({"optim_bits": 8, "decoupled_weight_decay": False}, 0.9),
    ],
    ids=str,
)
def test_adam_with_optim_bits_decays_as_bitsandbytes_does(keywords, want):
    param = parameter([1.0])
    param.grad = torch.full_like(param, -0.1)
    fusestep.optim.Adam([param], lr=0.1, weight_decay=0.5, **keywords).step()
    assert param.item() == pytest.approx(want)


def test_the_defaults_reach_the_kernel(row):
    original = original_parameters(row)
    defaults = {name: original[name].default for name in row.settings}
    optimizer = getattr(fusestep.optim, row.class_name)(weights())
    checked_training(optimizer, Row(row.class_name, row.reference, defaults), steps=3)


@pytest.mark.parametrize(("name", "library"), [("Adafactor", "torch"), ("Lamb", "timm")])
def test_classes_with_reductions_keep_their_arguments(name, library):
    original = getattr(pytest.importorskip(f"{library}.optim"), name)
    got, want = (
        [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]
        for cls in (getattr(fusestep.optim, name), original)
    )
    assert got[:-1] == want


def test_lamb_has_both_spellings():
    assert fusestep.optim.LAMB is fusestep.optim.Lamb


def test_a_checkpoint_of_timms_lamb_loads():
    original = train(pytest.importorskip("timm.optim").Lamb(weights(), lr=0.5), 2)
    optimizer = fusestep.optim.Lamb(weights())
    optimizer.load_state_dict(original.state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.5
    step = {"step": torch.tensor(2, device=DEVICE)}
    assert_identical(states(optimizer), [state | step for state in states(original)])


def test_is_a_torch_optimizer_under_its_own_name(row):
    optimizer = row.build(weights())
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert repr(optimizer).startswith(row.class_name)


def test_takes_the_common_keywords(row):
    small, large = weights([(9,), (10,)])
    optimizer = train(row.build([small, large], state_format="dynamic8", min_8bit_size=10), 1)
    assert set(formats_of(optimizer.state[small]).values()) == {"f32"}
    assert set(formats_of(optimizer.state[large]).values()) == {"dynamic8"}


def test_optim_bits_covers_the_state_that_a_dict_leaves_out():
    formats = {"exp_avg": "bf16"}
    optimizer = fusestep.optim.AdamW(weights(), optim_bits=8, state_format=formats, min_8bit_size=1)
    entry = states(train(optimizer, 1))[0]
    assert (entry["exp_avg"].dtype, entry["exp_avg_sq"].dtype) == (torch.bfloat16, torch.uint8)
