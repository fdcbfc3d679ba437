"""A mixture of experts trains on 2 x 2 ranks, is saved, and goes on with 3 x 1."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

from support import ranks

pytestmark = pytest.mark.host_only

EXPERTS, WIDTH, TOKENS, STEPS = 4, 6, 24, 3
SETTINGS = {"lr": 0.01, "weight_decay": 0.1, "betas": (0.9, 0.95)}
EPS = 1e-6
NAMES = ["adamw", "lamb", "muon"]


class Experts(nn.Module):
    """With a mesh, a rank has some of the experts, and applies them to the tokens of all ranks."""

    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(0.5 * torch.randn(EXPERTS, WIDTH, 10))
        self.down = nn.Parameter(0.5 * torch.randn(EXPERTS, 10, WIDTH))
        self.bias = nn.Parameter(0.1 * torch.randn(EXPERTS, 10))

    @staticmethod
    def mix(x, gates, up, down, bias):
        hidden = (torch.einsum("td,edh->teh", x, up) + bias).tanh()
        return torch.einsum("te,teh,ehd->td", gates, hidden, down)

    def forward(self, x, gates):
        if not hasattr(self.up, "device_mesh"):
            return self.mix(x, gates, self.up, self.down, self.bias)
        from torch.distributed.tensor import DTensor, Partial, Shard

        mesh = self.up.device_mesh
        x, gates = (
            DTensor.from_local(each, mesh, [Shard(0)]).full_tensor(grad_placements=[Partial()])
            for each in (x, gates)
        )
        local = [weight.to_local() for weight in (self.up, self.down, self.bias)]
        for weight in local:
            # FSDP averages over "efsdp" alone, and the ranks along "ep" have been summed.
            weight.register_hook(lambda gradient: gradient / mesh.size())
        mixed = self.mix(x, gates.chunk(mesh.size(), dim=1)[mesh.get_local_rank()], *local)
        total = DTensor.from_local(mixed, mesh, [Partial()])
        return total.redistribute(mesh, [Shard(0)]).to_local().clone()


class Model(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.gain = nn.Parameter(torch.ones(WIDTH))
        self.shift_bias = nn.Parameter(0.1 * torch.randn(WIDTH))
        self.embed = nn.Embedding(11, WIDTH)
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.experts = Experts()
        self.norm = nn.LayerNorm(WIDTH)
        self.lm_head = nn.Linear(WIDTH, 11, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens) * self.gain + self.shift_bias
        scores = self.router(x).softmax(-1)
        gates = scores * (scores >= scores.topk(2).values[:, 1:])
        logits = self.lm_head(self.norm(x + self.experts(x, gates)))
        return nn.functional.cross_entropy(logits, (3 * tokens + 1) % 11)


def shard(model, ep):
    """Two weights stay plain tensors."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor

    count = dist.get_world_size()
    sparse = init_device_mesh("cpu", (count // ep, ep), mesh_dim_names=("efsdp", "ep"))
    dense = init_device_mesh("cpu", (count,), mesh_dim_names=("fsdp",))
    for name, weight in list(model.experts.named_parameters()):
        spread = distribute_tensor(weight.detach(), sparse["ep"], [Shard(0)])
        setattr(model.experts, name, nn.Parameter(spread))
    fully_shard(model.experts, mesh=sparse["efsdp"])
    return fully_shard(model, mesh=dense, ignored_params={model.gain, model.shift_bias})


def create(model, name, ep_size):
    # The server that the ranks are forked from does not load fusestep.
    from fusestep.optim import OptimizerFactory

    # Iterating in bf16 would magnify the rounding of the gradients' sums.
    given = [{"params": model.parameters(), "ns_dtype": "float32"}] if name == "muon" else None
    return OptimizerFactory.create(
        model,
        ep_size,
        optimizer_type=name,
        adam_epsilon=EPS,
        param_groups=given,
        no_decay_modules=["LayerNorm"],
        no_decay_params=["bias"],
        **SETTINGS,
    )


def schedule(optimizer):
    return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2 * STEPS + 1)


def train(model, optimizer, scheduler, steps):
    rank, count = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    for step in steps:
        tokens = torch.randint(11, (TOKENS,), generator=torch.Generator().manual_seed(step))
        model(tokens.chunk(count)[rank]).backward()
        for weight in (model.gain, model.shift_bias) if count > 1 else ():
            dist.all_reduce(weight.grad.div_(count))
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return {
        name: getattr(weight, "full_tensor", weight.clone)().detach()
        for name, weight in model.named_parameters()
    }


def assert_grouped(model):
    names = {weight: name for name, weight in model.named_parameters()}

    def describe(optimizer):
        groups = optimizer.param_groups
        return [(" ".join(map(names.get, g["params"])), g["weight_decay"]) for g in groups]

    optimizer = create(model, "adamw", 2)
    assert {key: describe(each) for key, each in optimizer.optimizers_dict.items()} == {
        "ep": [("experts.up experts.down", 0.1), ("experts.bias", 0.0)],
        "non_ep": [
            ("embed.weight router.weight lm_head.weight", 0.1),
            ("gain", 0.1),
            ("norm.weight norm.bias", 0.0),
            ("shift_bias", 0.0),
        ],
    }
    listed = {key: set(map(names.get, each)) for key, each in model._ep_param_groups.items()}
    experts = {"experts.up", "experts.down", "experts.bias"}
    assert listed == {"ep": experts, "non_ep": set(names.values()) - experts}
    assert describe(create(model, "adamw", 1)) == [
        ("embed.weight router.weight experts.up experts.down lm_head.weight", 0.1),
        ("gain", 0.1),
        ("experts.bias norm.weight norm.bias", 0.0),
        ("shift_bias", 0.0),
    ]


def assert_a_norm_needs_all_experts(model):
    """Some frameworks slice the experts by hand, and leave them on the mesh of "efsdp" alone."""
    from torch.distributed.tensor import Shard, distribute_tensor

    mesh = model.experts.up.device_mesh["efsdp"]
    model.experts.up = nn.Parameter(distribute_tensor(torch.ones(2, WIDTH, 10), mesh, [Shard(0)]))
    for name, shared in [("lamb", "max_grad_norm"), ("prodigy", "Prodigy's d")]:
        with pytest.raises(ValueError, match=f"{shared} cannot see every expert"):
            create(model, name, 2)


def run_half(folder, ep, resumes):
    import torch.distributed.checkpoint as dcp

    outcomes = {}
    for name in NAMES:
        model = shard(Model(seed=int(resumes)), ep)
        optimizer = create(model, name, ep_size=2)
        scheduler = schedule(optimizer)
        run = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        if resumes:
            dcp.load(run, checkpoint_id=folder / name)
        start = STEPS if resumes else 0
        outcomes[name] = train(model, optimizer, scheduler, range(start, start + STEPS))
        if not resumes:
            dcp.save(run, checkpoint_id=folder / name)
    assert_grouped(model)
    if ep > 1:
        assert_a_norm_needs_all_experts(model)
    return outcomes


def in_one_process(name):
    """With another library's optimizer, where there is one."""
    model = Model()
    named = list(model.named_parameters())
    groups = [
        {"params": [w for key, w in named if "bias" not in key and "norm" not in key]},
        {"params": [w for key, w in named if "bias" in key or "norm" in key], "weight_decay": 0},
    ]
    if name == "muon":
        optimizer = create(model, name, ep_size=2)
    else:
        kind = torch.optim.AdamW if name == "adamw" else pytest.importorskip("timm.optim").Lamb
        optimizer = kind(groups, eps=EPS, **SETTINGS)
    scheduler = schedule(optimizer)
    return [train(model, optimizer, scheduler, range(t, t + STEPS)) for t in (0, STEPS)]


def test_it_matches_one_process_before_and_after_a_change_of_ranks(tmp_path):
    halves = [ranks.run(4, run_half, tmp_path, 2, False), ranks.run(3, run_half, tmp_path, 1, True)]
    want = {name: in_one_process(name) for name in NAMES}
    for half, outcomes in enumerate(halves):
        for outcome in outcomes:
            torch.testing.assert_close(outcome, {name: want[name][half] for name in NAMES})
