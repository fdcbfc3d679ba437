"""Checkpoints of DTensors: saved on 2 ranks, and loaded on 2, on 3 and in one process."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from support import everything, ranks
from support.checkpointing import get, put, save
from support.checks import UPDATE_ERROR, assert_identical, assert_stores, states
from support.everything import FORMAT_NAMES, PAIRS, RULE_NAMES, contents
from support.sharding import spread
from support.storage import decode_state, decode_window, formats_of
from support.tensors import DTYPES, gradient, parameters_of, weights

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("ignore:torch.distributed is")]

# Rows end inside a block and inside a byte. The shards are uneven, and on 3 ranks one is empty.
SHAPES = [torch.Size((7, 301)), torch.Size((2,))]

# These also go to and from plain weights. Automagic3's window of 10 has planes of packed bits.
CROSSING = [("adamw", fmt) for fmt in FORMAT_NAMES] + [("automagic3", "f32")]


def choose_cases(exhaustive):
    """Each rule with one format, unless all are wanted, since each pair has kernels of its own."""
    if exhaustive:
        return PAIRS
    by_rule = [[pair for pair in PAIRS if pair[0] == rule] for rule in RULE_NAMES]
    turns = [pairs[i % len(pairs)] for i, pairs in enumerate(by_rule)]
    return list(dict.fromkeys(turns + CROSSING))


def steps_of(case):
    return 10 if case[0] == "automagic3" else 3


def build(case, mesh=None):
    rule, fmt = case
    params = weights(everything.shapes_for(rule, SHAPES))
    if mesh is not None:
        params = [torch.nn.Parameter(spread(p.detach(), mesh, [Shard(0)])) for p in params]
    return everything.build(rule, params, state_format=fmt)


def train(optimizer, steps, start=0):
    def like(param, whole):
        sharded = isinstance(param, DTensor)
        return spread(whole, param.device_mesh, param.placements) if sharded else whole

    params = parameters_of(optimizer)
    for step in range(start, start + steps):
        grads = [like(p, gradient(p.shape, step, i)) for i, p in enumerate(params)]
        everything.step(optimizer, grads)
    return optimizer


def whole(optimizer):
    return [
        {name: t.full_tensor() if isinstance(t, DTensor) else t for name, t in entry.items()}
        for entry in contents(optimizer)
    ]


def without_weights(entries):
    return [{k: v for k, v in entry.items() if k != "weight"} for entry in entries]


def state_of(optimizer):
    return without_weights(whole(optimizer))


def run_of(optimizers):
    """Weights and state. The flat and the nested form take turns."""
    return {
        "-".join(case): {
            "weights": [param.detach() for param in parameters_of(optimizer)],
            "optimizer": get(optimizer, flat=number % 2 == 1),
        }
        for number, (case, optimizer) in enumerate(optimizers.items())
    }


def load(cases, mesh, folder):
    optimizers = {case: build(case, mesh) for case in cases}
    run = run_of(optimizers)
    dcp.load(run, checkpoint_id=folder)
    for number, (case, optimizer) in enumerate(optimizers.items()):
        put(optimizer, run["-".join(case)]["optimizer"], flat=number % 2 == 1)
    return optimizers


def put_whole(optimizer, checkpoint, **options):
    return put(optimizer, copy.deepcopy(checkpoint), full_state_dict=True, **options)


def on_two_ranks(cases, folder):
    mesh = init_device_mesh("cpu", (2,))
    # Building compiles, so the ranks share that out.
    for case in cases[dist.get_rank() :: 2]:
        build(case, mesh)
    dist.barrier()
    saved = {case: train(build(case, mesh), steps_of(case)) for case in cases}
    save(run_of(saved), folder)
    resumed, results = load(cases, mesh, folder), {}
    for case, optimizer in saved.items():
        results[case] = {
            "saved": whole(optimizer),
            "full": copy.deepcopy(get(optimizer, full_state_dict=True)),
            "runs": [whole(train(each, 1, start=3)) for each in (optimizer, resumed[case])],
        }
    if dist.get_rank() == 0:
        torch.save({case: results[case]["full"] for case in CROSSING}, folder / "full.pt")
    return results


def on_three_ranks(cases, folder):
    mesh = init_device_mesh("cpu", (3,))
    results = {case: {"loaded": whole(o)} for case, o in load(cases, mesh, folder).items()}
    for case, full in torch.load(folder / "full.pt", weights_only=True).items():
        plain, direct = train(build(case), steps_of(case)), build(case, mesh)
        direct.load_state_dict(plain.state_dict())
        sent = full if dist.get_rank() == 0 else {}
        results[case] |= {
            "spread": state_of(put_whole(build(case, mesh), full)),
            "sent": state_of(put_whole(build(case, mesh), sent, broadcast_from_rank0=True)),
            "plain": state_of(plain),
            "from plain": [state_of(direct), state_of(put_whole(build(case, mesh), get(plain)))],
        }

    ours, back = train(build(("adamw", "f32"), mesh), 2), build(("adamw", "f32"), mesh)
    theirs = torch.optim.AdamW(parameters_of(back))
    ours.export_to(theirs)
    back.load_state_dict(train(theirs, 1, start=2).state_dict())
    return results | {"through torch": [state_of(back), state_of(train(ours, 1, start=2))]}


@pytest.fixture(scope="module")
def outcome(request, tmp_path_factory):
    """The cases, what each of 2 ranks and of 3 found, and the checkpoint's folder."""
    cases = choose_cases(request.config.getoption("exhaustive"))
    folder = tmp_path_factory.mktemp("sharded")
    two = ranks.run(2, on_two_ranks, cases, folder)
    return cases, two, ranks.run(3, on_three_ranks, cases, folder), folder


def by_name(results, cases, key):
    """So that a failure names its case."""
    return {case: results[case][key] for case in cases}


def rows_of(entry):
    """A sharded matrix's state, as that of one plain vector for each row."""
    entry = {name: t for name, t in entry.items() if not name.endswith("_col")}
    return [{k: t[row] if t.ndim else t for k, t in entry.items()} for row in range(SHAPES[0][0])]


def assert_converted(case, sharded, plain, *, to_sharded):
    """The state is what it was, as nearly as the blocks of its new layout allow."""
    if case[0] == "automagic3":
        windows = [decode_window(row, SHAPES[0][1:]) for row in rows_of(sharded[0])]
        assert_identical(torch.stack(windows, 1), decode_window(plain[0], SHAPES[0]))
        # A sharded vector keeps its last two bits in a byte.
        planes = [(plain[1][f"signs_bit{k}"] >> torch.arange(2) & 1) << k for k in range(2)]
        assert_identical(sharded[1]["signs_1"].long(), sum(planes))
        return
    rows = [decode_state(row, SHAPES[0][1:]) for row in rows_of(sharded[0])]
    matrix = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    ours = [matrix, decode_state(sharded[1], SHAPES[1])]
    for index, shape in enumerate(SHAPES):
        assert sharded[index]["step"] == plain[index]["step"] == steps_of(case)
        theirs = decode_state(plain[index], shape)
        got, want = (ours[index], theirs) if to_sharded else (theirs, ours[index])
        for name, fmt in formats_of((sharded if to_sharded else plain)[index]).items():
            assert fmt == case[1] or (to_sharded and (index, fmt) == (1, "f32"))
            by_row = to_sharded and index == 0
            pairs = zip(got[name], want[name], strict=True) if by_row else [(got[name], want[name])]
            for new, old in pairs:
                assert_stores(new, old, fmt, name, UPDATE_ERROR * old.norm())


def test_the_same_ranks_resume_bit_for_bit(outcome):
    cases, two, _, _ = outcome
    for results in two:
        runs = by_name(results, cases, "runs")
        assert_identical(*({case: pair[i] for case, pair in runs.items()} for i in range(2)))


def test_three_ranks_load_what_two_saved(outcome):
    cases, two, three, _ = outcome
    for results in three:
        assert_identical(by_name(results, cases, "loaded"), by_name(two[0], cases, "saved"))
    assert two[0]["adamw", "dynamic8"]["saved"][0]["exp_avg_absmax"].shape == (7, 2)


def test_a_full_checkpoint_is_gathered_and_spread(outcome):
    cases, two, three, _ = outcome
    for case in cases:
        entries = two[1][case]["full"]["state"].values()
        for entry, saved in zip(entries, two[0][case]["saved"], strict=True):
            names = [name for name in entry if not name.startswith("fusestep_")]
            assert_identical({n: entry[n] for n in names}, {n: saved[n] for n in names})
    for results in three:
        for case in CROSSING:
            want = without_weights(two[0][case]["saved"])
            assert_identical([results[case]["spread"], results[case]["sent"]], [want, want])


def test_a_plain_checkpoint_loads_on_ranks(outcome):
    _, _, three, _ = outcome
    for case in CROSSING:
        for sharded in three[2][case]["from plain"]:
            assert_converted(case, sharded, three[2][case]["plain"], to_sharded=True)


def test_a_full_checkpoint_loads_in_one_process(outcome):
    _, two, _, _ = outcome
    for case in CROSSING:
        plain = put(build(case), two[0][case]["full"])
        assert_converted(case, two[0][case]["saved"], states(plain), to_sharded=False)
        train(plain, 1)


def test_files_load_in_one_process_unless_blocks_differ(outcome):
    cases, two, _, folder = outcome
    for case in CROSSING:
        plain, flat = build(case), cases.index(case) % 2 == 1
        run = {"-".join(case): {"optimizer": get(plain, flat)}}
        if case[0] == "adamw" and case[1] in DTYPES:
            dcp.load(run, checkpoint_id=folder)
            put(plain, run["-".join(case)]["optimizer"], flat)
            assert_identical(states(plain), without_weights(two[0][case]["saved"]))
        else:
            with pytest.raises(dcp.CheckpointException, match=r"Size mismatch.*(exp_avg|signs)"):
                dcp.load(run, checkpoint_id=folder)


def test_a_sharded_run_goes_to_torch_and_back(outcome):
    _, _, three, _ = outcome
    torch.testing.assert_close(*three[0]["through torch"], rtol=1e-5, atol=1e-7)
