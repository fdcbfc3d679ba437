"""An option is honoured or refused by name, never ignored."""

import math

import pytest
import torch

import fusestep.optim
from support.checks import assert_identical, checked_training, refused, snapshot
from support.everything import RULE_NAMES
from support.table import ADAM, ADAMW, ADEMAMIX, CLASSES, EVERY_RULE, PLAIN_SGD, SGD
from support.tensors import parameter, train, weights

ADAM_BY_HAND = {"betas": (0.5, 0.75), "eps": 1.0}
MIX_BY_HAND = {"betas": (0.25, 0.75, 0.5), "eps": 1.0, "alpha": 4.0}
# One iteration takes 1 to the sum of the coefficients, 0.701.
MUON_BY_HAND = {"ns_steps": 1, "ns_dtype": "float32"}

# The weight and its gradient are 2; lr and the decay are 0.5. Decoupled decay leaves 1.5 of the
# weight, and coupled decay adds 1 to the gradient.
BY_HAND = [
    ("Adam", ADAM_BY_HAND, 2 - 0.5 * 3 / 4),
    ("Adam", ADAM_BY_HAND | {"maximize": True}, 2 + 0.5 * 1 / 2),
    ("Adam", ADAM_BY_HAND | {"decoupled_weight_decay": True}, 1.5 - 0.5 * 2 / 3),
    ("AdamW", ADAM_BY_HAND, 1.5 - 0.5 * 2 / 3),
    ("AdamW", ADAM_BY_HAND | {"maximize": True}, 1.5 + 0.5 * 2 / 3),
    ("Adam8bit", ADAM_BY_HAND, 1.5 - 0.5 * 2 / 3),
    ("CPUAdam", ADAM_BY_HAND, 1.5 - 0.5 * 2 / 3),
    ("CPUAdam", ADAM_BY_HAND | {"adamw_mode": False}, 2 - 0.5 * 3 / 4),
    ("CPUAdam", ADAM_BY_HAND | {"bias_correction": False}, 1.5 - 0.5 * 1 / 2),
    ("SGD", {}, 2 - 0.5 * 3),
    ("SGD", {"maximize": True}, 2 + 0.5 * 1),
    ("SGD", {"momentum": 0.5, "dampening": 0.5}, 2 - 0.5 * 3),
    ("SGD", {"momentum": 0.5, "nesterov": True}, 2 - 0.5 * 4.5),
    ("AdEMAMix", MIX_BY_HAND, 1.5 - 0.5 * (2 + 4 * 1) / 3),
    ("AdEMAMix", MIX_BY_HAND | {"t_alpha": 8}, 1.5 - 0.5 * (2 + 0.5 * 1) / 3),
    ("AdEMAMix", MIX_BY_HAND | {"t_beta3": 2}, 1.5 - 0.5 * (2 + 8 * (1 - 2 ** (-4 / 3))) / 3),
    ("Adadelta", {"rho": 0.5, "eps": 4.5}, 2 - 0.5 * 3 * math.sqrt(4.5 / 9)),
    ("Adafactor", {}, 1.5 - 0.5 * 2),
    ("Adagrad", {"eps": 1.0}, 2 - 0.5 * 3 / 4),
    ("Adamax", ADAM_BY_HAND, 2 - 0.5 * 3 / 4),
    ("AdamWScheduleFree", ADAM_BY_HAND, 1.5 - 0.5 * 2 / 3),
    ("Adan", {"eps": 1.0}, (2 - 0.5 * 2 / 3) / 1.25),
    ("ADOPT", {"betas": (0.5, 0.75)}, 2 - 0.5 * 0.5),
    ("ASGD", {"lambd": 0.25}, 2 - 0.5 * (3 + 0.5)),
    ("Automagic3", {}, 1.5 - 0.5),
    ("Automagic4", {}, 1.5 - 0.5),
    ("CAME", {"betas": (0.5, 0.75, 0.75)}, 1.5 - 0.5 * 0.5 / 0.25),
    ("CautiousAdamW", ADAM_BY_HAND, 1.5 - 0.5 * 2 / 3),
    ("GaLoreAdamW", ADAM_BY_HAND, 1.5 - 0.5 * 2 / 3),
    ("Lamb", {}, 2 - 0.5 * 2),
    ("Lars", {"trust_coeff": 0.75, "eps": 1.0}, 2 - 0.5 * 3 * 1.5 / 4),
    ("Lion", {}, 1.5 - 0.5),
    ("LoMo", {"in_backward": False}, 1.5 - 0.5 * 2),
    ("Muon", MUON_BY_HAND, 1.5 - 0.5 * 0.701),
    ("MuonWithAdamW", MUON_BY_HAND, 1.5 - 0.5 * 0.2 * 0.701),
    ("NAdam", ADAM_BY_HAND | {"momentum_decay": 0}, 2 - 0.5 * (0.4 + 3) / 4),
    ("Prodigy", ADAM_BY_HAND | {"d0": 1.0}, 1.5 - 0.5 * 1 / 2),
    ("RAdam", ADAM_BY_HAND, 2 - 0.5 * 3),
    ("RMSprop", {"alpha": 0.75, "eps": 1.0}, 2 - 0.5 * 3 / 2.5),
    ("Rprop", {}, 2 - 0.5),
]

BAD_VALUES = [
    *(
        (row, name, bad)
        for row in EVERY_RULE
        for name in ("lr", "weight_decay", "wd")
        if name in row.settings
        for bad in (-1, math.nan)
    ),
    *((row, "eps", -1e-8) for row in EVERY_RULE if "eps" in row.settings),
    *((row, "state_format", "int3") for row in EVERY_RULE),
    (ADAM, "lr", torch.ones(2)),
    (ADAM, "rounding", "up"),
    (ADAM, "seed", "random"),
    (ADAM, "seed", 0.5),
    (ADAM, "master_weights", "f64"),
    (ADAM, "master_weights", True),
    (ADAM, "max_grad_norm", -1.0),
    (ADAM, "max_grad_norm", math.nan),
    (ADAM, "in_backward", "yes"),
    (ADAM, "betas", (1.0, 0.9)),
    (ADAM, "betas", (0.9, -0.1)),
    (ADAM, "betas", (0.9, 0.99, 0.999)),
    (ADAM, "optim_bits", 16),
    (SGD, "momentum", -0.1),
    (ADEMAMIX, "betas", (0.9, 0.999)),
    (ADEMAMIX, "betas", (0.9, 0.999, 1.0)),
    (ADEMAMIX, "t_alpha", 0),
    (ADEMAMIX, "t_alpha", -5),
    (ADEMAMIX, "t_beta3", 0),
    (ADEMAMIX, "optim_bits", 16),
    (ADEMAMIX.setting(t_beta3=5), "betas", (0.0, 0.999, 0.9999)),
    (ADEMAMIX.setting(t_beta3=5), "betas", (0.9, 0.999, 0.8)),
    (PLAIN_SGD, "nesterov", True),
    (SGD.setting(dampening=0.5), "nesterov", True),
]

BITSANDBYTES_ADAMS = ["Adam8bit", "Adam32bit", "AdamW8bit", "AdamW32bit"]
REFUSAL = (ValueError, NotImplementedError)


@pytest.mark.parametrize(("class_name", "keywords", "want"), BY_HAND)
def test_one_step_by_hand(class_name, keywords, want):
    param = parameter([[2.0]])
    decay = {} if class_name == "Rprop" else {"weight_decay": 0.5}
    optimizer = fusestep.optim.build_optimizer(class_name, [param], 0.5, **decay, **keywords)
    if hasattr(optimizer, "train"):
        optimizer.train()
    # In these, the first step only measures.
    for _ in range(2 if class_name in ("ADOPT", "Automagic4") else 1):
        param.grad = torch.full_like(param, 2.0)
        optimizer.step()
    assert param.item() == pytest.approx(want, abs=5e-7)


def test_every_shipped_rule_is_in_the_table_and_has_a_step_by_hand():
    names = {row.class_name for row in EVERY_RULE}
    assert {getattr(fusestep.optim, name)._spec for name in names} == set(RULE_NAMES)
    assert names <= {name for name, *_ in BY_HAND}


@pytest.mark.parametrize("class_name", ["Adam", "AdamW", "CPUAdam"])
@pytest.mark.parametrize(("amsgrad", "second_move"), [(False, 1 / 2), (True, 1 / 4)])
def test_amsgrad_by_hand(class_name, amsgrad, second_move):
    # With betas of zero the divisor is 1 + |g|, or with amsgrad 1 + the largest |g| so far.
    param = parameter([2.0])
    cls = getattr(fusestep.optim, class_name)
    optimizer = cls([param], lr=1.0, betas=(0.0, 0.0), eps=1.0, weight_decay=0, amsgrad=amsgrad)
    for grad in (3.0, 1.0):
        param.grad = torch.full_like(param, grad)
        optimizer.step()
    assert param.item() == pytest.approx(2 - 3 / 4 - second_move, abs=5e-7)


@pytest.mark.parametrize(("row", "name", "value"), BAD_VALUES, ids=str)
def test_a_bad_value_is_refused_by_name(row, name, value):
    # A message may speak of one beta.
    with pytest.raises(ValueError, match="(?i)" + name.removesuffix("s")):
        row.build(weights(), **{name: value})


def test_a_bad_value_set_between_steps_is_refused_before_any_group_moves(rule):
    optimizer = train(rule.build([{"params": [param]} for param in weights()]), 1)
    name = "weight_decay" if "weight_decay" in rule.settings else "lr"
    optimizer.param_groups[-1][name] = -1.0
    with refused(optimizer, ValueError, name):
        optimizer.step()


def test_a_format_for_an_unknown_state_is_refused(rule):
    with pytest.raises(ValueError, match="exp_average"):
        rule.build(weights(), state_format={"exp_average": "bf16"})


@pytest.mark.parametrize("row", CLASSES, ids=str)
def test_an_unknown_keyword_is_refused(row):
    with pytest.raises(TypeError, match="learning_rate"):
        row.build(weights(), learning_rate=0.1)


@pytest.mark.parametrize(
    ("row", "name"),
    [pytest.param(row, "capturable", marks=pytest.mark.host_only) for row in (ADAM, ADAMW)]
    + [(row, "differentiable") for row in (ADAM, ADAMW, SGD)],
    ids=str,
)
def test_what_torch_offers_and_fusestep_lacks_is_refused(row, name):
    with pytest.raises(REFUSAL, match=name):
        train(row.build(weights(), **{name: True}), 1)


@pytest.mark.parametrize("class_name", BITSANDBYTES_ADAMS)
def test_bitsandbytes_args_is_refused(class_name):
    with pytest.raises(REFUSAL, match="args"):
        getattr(fusestep.optim, class_name)(weights(), args=object())


@pytest.mark.parametrize("class_name", BITSANDBYTES_ADAMS)
def test_bitsandbytes_classes_honour_amsgrad(class_name):
    row = ADAMW.named(class_name, None).setting(amsgrad=True)
    checked_training(row.build(weights(), min_8bit_size=1), row, steps=3)


@pytest.mark.parametrize("row", [ADAM, ADAMW, SGD], ids=str)
@pytest.mark.parametrize("name", ["foreach", "fused"])
@pytest.mark.parametrize("value", [False, True])
def test_torch_implementation_hints_change_nothing(row, name, value):
    hinted = train(row.build(weights(), **{name: value}), 2)
    assert_identical(snapshot(hinted), snapshot(train(row.build(weights()), 2)))
