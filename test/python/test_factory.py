"""Optimizers by name, and for a whole model. test_experts.py has those with DTensors."""

import copy
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import fusestep.optim
from fusestep.optim import (
    MultiOptimizer,
    MuonWithAdamW,
    OptimizerFactory,
    available_optimizers,
    build_optimizer,
)
from support.checks import assert_identical
from support.tensors import parameters_of, train, weights

pytestmark = pytest.mark.host_only

BETAS = (0.8, 0.85)


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = {
        "embed": nn.Embedding(5, 4),
        "block": nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)),
        "Gate": nn.Linear(4, 4, bias=False),
        "frozen": nn.Linear(4, 4).requires_grad_(False),
        "lm_head": nn.Linear(4, 5, bias=False),
    }
    return nn.ModuleDict(layers)


def create(model, name="adamw", ep_size=1, weight_decay=0.2, **keywords):
    return OptimizerFactory.create(
        model, ep_size, 0.01, name, weight_decay, BETAS, 1e-5, **keywords
    )


def describe(model, optimizer, *keys):
    names = {weight: name for name, weight in model.named_parameters()}
    return [
        (" ".join(names[weight] for weight in group["params"]), *(group[key] for key in keys))
        for group in optimizer.param_groups
    ]


def test_every_listed_rule_is_built_by_its_name():
    # The command is in the installed package, or in the build tree beside the package's links.
    package = Path(fusestep.__file__).parent
    places = [package / "bin", package.parents[1] / "bin"]
    [program, *_] = [place / "fusestep" for place in places if (place / "fusestep").exists()]
    listing = subprocess.run([program, "list"], capture_output=True, text=True, check=True).stdout
    rules = [line.split()[0] for line in listing.splitlines()]
    assert "adamw" in rules
    for name in rules:
        optimizer = build_optimizer(name.upper(), weights([(4, 4)]), 0.01)
        assert optimizer.param_groups[0]["fusestep_rule"] == name
        assert optimizer.param_groups[0]["lr"] == 0.01


@pytest.mark.parametrize(
    ("name", "class_name"),
    [
        ("AdamW", "AdamW"),
        ("adam", "Adam"),
        ("ademamix", "AdEMAMix"),
        ("BNB8", "AdamW8bit"),
        ("galore", "GaLoreAdamW"),
        ("lomo", "LoMo"),
        ("muon", "Muon"),
        ("cpuadam", "CPUAdam"),
        ("AdEMAMix8bit", "AdEMAMix8bit"),
    ],
)
def test_a_name_gives_its_class_with_the_options(name, class_name):
    optimizer = build_optimizer(name, weights([(4, 4)]), 0.01, weight_decay=0.3)
    assert type(optimizer) is getattr(fusestep.optim, class_name)
    assert optimizer.param_groups[0]["weight_decay"] == 0.3
    assert name.lower() in available_optimizers()


def test_an_unknown_name_lists_the_choices(model):
    for attempt in (lambda: build_optimizer("adamm", weights(), 1), lambda: create(model, "adamm")):
        with pytest.raises(ValueError, match="unknown optimizer 'adamm'") as caught:
            attempt()
        assert ", ".join(available_optimizers()) in str(caught.value)


def test_muon_with_adamw_sorts_named_weights(model):
    named = [(name, w) for name, w in model.named_parameters() if w.requires_grad]
    optimizer = build_optimizer("muon_with_adamw", named, 0.01, weight_decay=0.3)
    assert [(g["param_names"], g["use_muon"], g["wd"]) for g in optimizer.param_groups] == [
        (["block.0.weight", "Gate.weight"], True, 0.3),
        (
            ["embed.weight", "block.0.bias", "block.1.weight", "block.1.bias", "lm_head.weight"],
            False,
            0.3,
        ),
    ]
    with pytest.raises(ValueError, match="'weight_decay' and 'wd' are one setting"):
        build_optimizer("muon_with_adamw", named, 0.01, weight_decay=0.3, wd=0.1)


@pytest.mark.parametrize("name", available_optimizers())
def test_the_factory_trains_with_every_name(model, name):
    before = copy.deepcopy(model)
    optimizer = create(model, name, 2, 0.0 if name == "rprop" else 0.2, no_decay_params=["bias"])
    optimizer.train()
    # Prodigy's rate multiplies a distance that begins at 1e-6.
    for group in optimizer.param_groups if name == "prodigy" else ():
        group["lr"] = 1.0
    for _ in range(3):
        optimizer.zero_grad()
        sum(weight.sin().sum() for weight in parameters_of(optimizer)).backward()
        optimizer.step()
    for (key, old), new in zip(before.named_parameters(), model.parameters(), strict=True):
        assert torch.equal(old, new) == key.startswith("frozen"), key
        assert new.isfinite().all()


def test_it_trains_like_torch_with_groups_made_by_hand(model):
    twin = copy.deepcopy(model)
    ours = create(model, no_decay_modules=["LayerNorm"], no_decay_params=["bias", "gate"])
    linear, norm = twin.block
    groups = [
        {"params": [twin.embed.weight, linear.weight, twin.lm_head.weight], "weight_decay": 0.2},
        {"params": [linear.bias, norm.weight, norm.bias, twin.Gate.weight], "weight_decay": 0.0},
    ]
    theirs = torch.optim.AdamW(groups, lr=0.01, betas=BETAS, eps=1e-5)
    torch.testing.assert_close(parameters_of(train(ours, 3)), parameters_of(train(theirs, 3)))


def test_a_class_covers_its_descendants_but_the_root_is_no_submodule(model):
    optimizer = create(model, no_decay_modules=["Sequential", "ModuleDict"])
    assert describe(model, optimizer, "weight_decay") == [
        ("embed.weight Gate.weight lm_head.weight", 0.2),
        ("block.0.weight block.0.bias block.1.weight block.1.bias", 0.0),
    ]


@pytest.mark.parametrize(("parts", "decay"), [(None, 0.2), (["."], 0.0)])
def test_no_group_is_empty(model, parts, decay):
    [group] = create(model, no_decay_params=parts).param_groups
    assert (len(group["params"]), group["weight_decay"]) == (7, decay)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adamw", {"betas": BETAS, "eps": 1e-5, "fused": None}),
        ("ademamix", {"betas": (*BETAS, 0.9999), "eps": 1e-5}),
        ("muon", {"adamw_betas": BETAS, "adamw_eps": 1e-5, "momentum": 0.95}),
        ("lion", {"betas": BETAS}),
        ("came", {"betas": (*BETAS, 0.9999), "eps": (1e-30, 1e-16)}),
        ("adadelta", {"eps": 1e-6}),
        ("adafactor", {"eps": (None, 1e-3)}),
        ("automagic4", {"beta2": 0.999, "eps": 1e-30, "in_backward": True}),
    ],
)
@pytest.mark.parametrize("fused", [False, True])
def test_betas_and_eps_reach_only_rules_like_adam(model, name, settings, fused):
    for group in create(model, name, fused=fused).param_groups:
        assert {key: group[key] for key in settings} == settings


def test_muon_takes_hidden_matrices_and_honours_the_lists(model):
    optimizer = create(model, "Muon", no_decay_params=["bias", "gate"])
    assert type(optimizer) is MuonWithAdamW
    assert describe(model, optimizer, "use_muon", "wd") == [
        ("block.0.weight", True, 0.2),
        ("Gate.weight", True, 0.0),
        ("embed.weight block.1.weight lm_head.weight", False, 0.2),
        ("block.0.bias block.1.bias", False, 0.0),
    ]


def test_a_tied_weight_goes_by_all_of_its_names():
    model = nn.ModuleDict({"wte": nn.Embedding(5, 4), "lm_head": nn.Linear(4, 5, bias=False)})
    model.lm_head.weight = model.wte.weight
    optimizer = create(model, "muon", no_decay_params=["head"])
    assert describe(model, optimizer, "use_muon", "wd") == [("wte.weight", False, 0.0)]


def given_groups(model):
    return [
        {"params": model.block[0].parameters(), "lr": 0.5, "weight_decay": 0.4, "tag": "a"},
        {"params": [model.Gate.weight, model.frozen.bias], "betas": (0.1, 0.2), "tag": "b"},
    ]


def test_given_groups_are_used_as_they_are(model):
    optimizer = create(model, param_groups=given_groups(model), no_decay_params=["bias"])
    assert describe(model, optimizer, "lr", "weight_decay", "tag") == [
        ("block.0.weight block.0.bias", 0.5, 0.4, "a"),
        ("Gate.weight frozen.bias", 0.01, 0.2, "b"),
    ]


def test_given_groups_are_put_in_the_words_of_muon_with_adamw(model):
    groups = [*given_groups(model), {"params": model.embed.weight, "use_muon": True, "wd": 0.7}]
    optimizer = create(model, "muon", param_groups=groups)
    assert describe(model, optimizer, "use_muon", "lr", "wd", "adamw_betas") == [
        ("block.0.weight", True, 0.5, 0.4, BETAS),
        ("Gate.weight", True, 0.01, 0.2, (0.1, 0.2)),
        ("embed.weight", True, 0.01, 0.7, BETAS),
        ("block.0.bias", False, 0.5, 0.4, BETAS),
        ("frozen.bias", False, 0.01, 0.2, (0.1, 0.2)),
    ]


def test_with_experts_given_groups_are_split_and_keep_their_keys(model):
    groups = given_groups(model)
    optimizer = create(model, ep_size=2, param_groups=groups, no_decay_params=["bias"])
    assert type(optimizer) is MultiOptimizer
    assert list(optimizer.optimizers_dict) == ["non_ep"]
    assert describe(model, optimizer, "lr", "weight_decay", "tag") == [
        ("block.0.weight", 0.5, 0.4, "a"),
        ("block.0.bias", 0.5, 0.0, "a"),
        ("Gate.weight", 0.01, 0.2, "b"),
    ]
    assert_identical(model._ep_param_groups, {"ep": [], "non_ep": parameters_of(optimizer)})
    assert groups[1].keys() == {"params", "betas", "tag"}


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"ep_size": 0}, ValueError, "ep_size must be a whole number from 1, found 0"),
        ({"name": "rprop"}, ValueError, "Rprop has no weight decay; pass 0, not 0.2"),
        ({"name": None}, TypeError, "expected an optimizer's name"),
        ({"no_decay_params": "bias"}, TypeError, "no_decay_params must be a list of strings"),
        ({"no_decay_modules": [nn.LayerNorm]}, TypeError, "no_decay_modules must be a list of"),
        ({"ep_size": 2, "param_groups": [{"lr": 1}]}, ValueError, "group 0 has no 'params'"),
        ({"ep_size": 2, "param_groups": [{"params": [1]}]}, TypeError, "group 0 holds a int"),
        ({"ep_size": 2, "param_groups": []}, ValueError, "no parameter that requires a gradient"),
    ],
)
def test_bad_arguments_are_refused(model, keywords, error, message):
    with pytest.raises(error, match=message):
        create(model, **keywords)
    assert not hasattr(model, "_ep_param_groups")


def test_an_entry_that_cannot_match_gets_a_warning(model):
    with pytest.warns(UserWarning, match="'Gate' matches none"):
        create(model, no_decay_params=["Gate"])
