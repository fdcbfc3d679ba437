"""Every shipped rule and format, found in the source tree so that a new one cannot be left out."""

import itertools
import re
from pathlib import Path

import torch

import fusestep.optim
from support.tensors import gradient, parameters_of

_SPECS = Path(__file__).parents[3] / "optimizers"

RULE_NAMES = sorted(path.stem for path in _SPECS.glob("*.mlir"))
FORMAT_NAMES = sorted(
    name
    for path in (_SPECS / "formats").glob("*.mlir")
    for name in re.findall(r"^optim\.format @(\w+)", path.read_text(), re.MULTILINE)
)
PAIRS = [pair for pair in itertools.product(RULE_NAMES, FORMAT_NAMES) if pair != ("prodigy", "f16")]

# Elsewhere the class has the rule's name, less its underscores.
_CLASS_NAMES = {"galore": "GaLoreAdamW"}

# So that a few steps of small tensors use all of a rule's state.
_KEYWORDS = {
    "automagic3": {"fused": False, "polarity_history": 10},
    "automagic4": {"fused": False, "polarity_history": 2},
    "galore": {"rank": 2, "update_proj_gap": 3},
    "muon": {"ns_dtype": "float32"},
    "muon_with_adamw": {"ns_dtype": "float32"},
    "rmsprop": {"momentum": 0.9},
    "sgd": {"momentum": 0.9},
}


def build(rule, params, **keywords):
    """An optimizer of this rule for `params`, which quantizes state of any size."""
    wanted = _CLASS_NAMES.get(rule, rule.replace("_", "")).lower()
    name = next(name for name in fusestep.optim.__all__ if name.lower() == wanted)
    cls, params = getattr(fusestep.optim, name), list(params)
    keywords = {"lr": 0.01, "min_8bit_size": 1} | _KEYWORDS.get(rule, {}) | keywords
    if rule == "muon_with_adamw":
        return cls(muon_params=params[:1], adamw_params=params[1:], **keywords)
    optimizer = cls(params, **keywords)
    if hasattr(optimizer, "train"):
        optimizer.train()
    return optimizer


def shapes_for(rule, shapes):
    """Muon steps only matrices."""
    return [(*shape, 1) if rule == "muon" and len(shape) < 2 else shape for shape in shapes]


def step(optimizer, gradients):
    """Through a backward pass, which is the only way to step LoMo."""
    params = parameters_of(optimizer)
    pairs = [(p, g) for p, g in zip(params, gradients, strict=True) if p.requires_grad]
    optimizer.zero_grad()
    torch.autograd.backward(*zip(*pairs, strict=True))
    optimizer.step()
    optimizer.zero_grad()


def train(optimizer, steps, start=0):
    params = parameters_of(optimizer)
    for number in range(start, start + steps):
        step(optimizer, [gradient(p.shape, number, i).to(p.dtype) for i, p in enumerate(params)])
    return optimizer


def contents(optimizer):
    """A copy of all tensors, by weight. State at step 0 is as good as none."""
    found = []
    for group in optimizer.param_groups:
        shared = {name: value for name, value in group.items() if torch.is_tensor(value)}
        for param in group["params"]:
            entry = optimizer.state.get(param, {})
            tensors = {"weight": param, **shared, **(entry if entry.get("step") else {})}
            found.append({name: tensor.detach().clone() for name, tensor in tensors.items()})
    return found
