"""A small transformer under FSDP2, against one process that sees the whole of each batch."""

import functools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import fusestep.optim
from support import ranks
from support.checks import assert_identical
from support.sharding import gathered
from support.table import ADAMW, AUTOMAGIC4, GALORE, LAMB, LOMO, SCHEDULED_ADEMAMIX

pytestmark = pytest.mark.host_only

TOKENS, WIDTH, BATCH, STEPS = 11, 16, 6, 5


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        # A key's bias has no gradient but rounding errors, which these rules would magnify.
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, 20), nn.Linear(20, WIDTH)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).chunk(3, dim=-1)
        x = x + nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return x + self.down(self.up(x).tanh())


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.blocks = nn.Embedding(TOKENS, WIDTH), nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens):
        logits = self.head(self.blocks(self.embed(tokens[:, :-1])))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def muon(params, **keywords):
    return fusestep.optim.MuonWithAdamW(
        lr=0.01,
        muon_params=[p for p in params if p.ndim == 2],
        adamw_params=[p for p in params if p.ndim != 2],
        adamw_eps=1e-3,
        ns_dtype="float32",
        **keywords,
    )


BUILDERS = {
    "AdamW": ADAMW.build,
    "AdEMAMix": SCHEDULED_ADEMAMIX.build,
    "Automagic4": AUTOMAGIC4.build,
    "LAMB": LAMB.build,
    "Muon": muon,
    "GaLore": GALORE.build,
    "LoMo": LOMO.build,
}
IN_BACKWARD = ["AdamW", "Automagic4", "Muon", "LoMo"]


def train(name, mesh=None, **keywords):
    model, part, parts = Transformer(), 0, 1
    if mesh is not None:
        if "tp" in mesh.mesh_dim_names:
            for block in model.blocks:
                plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
                parallelize_module(block, mesh["tp"], plan)
            mesh = mesh["dp"]
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh)
        part, parts = mesh.mesh.flatten().tolist().index(dist.get_rank()), mesh.size()
    optimizer = BUILDERS[name](list(model.parameters()), **keywords)
    for step in range(STEPS):
        generator = torch.Generator().manual_seed(step)
        tokens = torch.randint(TOKENS, (2 * BATCH, 9), generator=generator)
        model(tokens.chunk(parts)[part]).backward()
        assert all(p.grad is None for p in model.parameters()) == ("in_backward" in keywords)
        optimizer.step()
        optimizer.zero_grad()
    return gathered(optimizer)


def train_all(meshes):
    results = {}
    for label, (shape, names) in meshes.items():
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        for name in BUILDERS if len(shape) == 1 else ["Automagic4", "Muon"]:
            results[label, name] = train(name, mesh)
        for name in IN_BACKWARD if shape == (2,) else []:
            results["early", name] = train(name, mesh, in_backward=True)
        if label == "hsdp":
            with pytest.raises(RuntimeError, match="replicas would diverge"):
                train("AdamW", mesh["dp"], in_backward=True)
    return results


MESHES = {
    2: {"2": ((2,), ("dp",))},
    3: {"3": ((3,), ("dp",))},
    4: {"hsdp": ((2, 2), ("copies", "dp")), "tp": ((2, 2), ("dp", "tp"))},
}


@functools.cache
def on_ranks(count):
    return ranks.run(count, train_all, MESHES[count])


@functools.cache
def alone(name):
    return train(name)


@pytest.mark.parametrize(
    ("count", "label", "name"),
    [(count, str(count), name) for count in (2, 3) for name in BUILDERS]
    + [(4, label, name) for label in MESHES[4] for name in ("Automagic4", "Muon")],
)
def test_matches_one_process(count, label, name):
    first, *others = (results[label, name] for results in on_ranks(count))
    for other in others:
        assert_identical(other, first)
    start = list(Transformer().parameters())
    if name == "Muon":
        start.sort(key=lambda param: param.ndim != 2)
    for got, want, origin in zip(first, alone(name), start, strict=True):
        distance = (want["weight"] - origin).norm()
        assert (got["weight"] - want["weight"]).norm() < 1e-4 * distance


@pytest.mark.parametrize("name", IN_BACKWARD)
def test_stepping_in_backward_gives_the_same_bits(name):
    for results in on_ranks(2):
        assert_identical(results["early", name], results["2", name])
