"""DTensor weights, against plain tensors in one process that are given the same gradients."""

import functools
import tempfile
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import fusestep
from support import devices, sharding
from support.bundles import compile_bundle, host_arch
from support.checks import assert_identical, snapshot
from support.sharding import Case, gathered, give_gradients
from support.table import (
    ADAFACTOR,
    ADAMW,
    ASGD,
    AUTOMAGIC4,
    CAME,
    EVERY_RULE,
    GALORE,
    LAMB,
    PRODIGY,
    RULES,
    SCHEDULE_FREE,
    SCHEDULED_ADEMAMIX,
    Row,
)
from support.tensors import gradient, parameter, parameters_of, weights

pytestmark = [
    pytest.mark.standin,
    pytest.mark.skipif(devices.UNDER_TEST == "cuda", reason="needs a GPU for each rank"),
]

# The stand-in compiles slowly, so it takes one case of each kind, on one mesh.
ON_HOST = devices.UNDER_TEST == "cpu"
MUON = Row("Muon", None, {"lr": 0.0123457, "weight_decay": 0.271828})
FIRST, SECOND, COPIES = Shard(0), Shard(1), Replicate()
EIGHT_BIT = {"state_format": "dynamic8", "min_8bit_size": 1}
FOUR_BIT = EIGHT_BIT | {"state_format": "mulaw4"}

# Uneven and empty shards, of rows, of a vector and of a stack of matrices.
UNEVEN = [(3, 5), (1, 7), (7, 300), (5,), (1,), (4, 3, 10), (1, 2, 5)]
MATRICES = [(3, 5), (1, 7), (7, 30), (30, 7), (9, 9)]
EVEN = [(6, 5), (3, 7), (9, 4)]
# Slices of part of a block, of several, of an odd length, and enough of them for several chunks.
RAGGED = [(5, 40), (2, 512), (7, 301), (4, 3, 100), (150, 1000)]


@dataclass(frozen=True)
class Own:
    """Stands in for a row of the table."""

    spec: str

    def build(self, params, **keywords):
        return fusestep.load(self.spec)(params, **keywords)


def extremes_of(update):
    """An empty shard must not add a zero to these, and only an owner sees a lent matrix's."""
    return Own(f"""optim.rule @extremes(%p: param, %g: grad) {{
      %r = optim.state "r" : row
      %c = optim.state "c" : column
      %t = optim.state "t" : tensor
      %u = optim.let {update}
      %r1 = optim.let 0.5 * %r + max(-abs(%u) over row)
      %c1 = optim.let 0.5 * %c + min(abs(%u) over column)
      %t1 = optim.let 0.5 * %t + max(%r1 over tensor)
      %k = optim.let min(%t1 over group)
      optim.update %r = %r1, %c = %c1, %t = %t1, %p = %p - 0.01 * (%u + %r1 * %c1 + %k)
    }}""")


_CUBE = "matmul(matmul(%g, transpose(%g)), %g)"
# A library writes the state where it is.
IN_PLACE = Own(f"""optim.rule @in_place(%p: param, %g: grad) {{
  %s = optim.state "s" : element, precise
  optim.update %s = 0.9 * %s + {_CUBE}, %p = %p - 0.01 * %g
}}""")


def along_first(row, shapes, **keywords):
    return Case(row, shapes, [[FIRST]] * len(shapes), **keywords)


def rounded(row, shapes):
    keywords = {"rounding": "stochastic", "state_format": "bf16"}
    placements = [[FIRST]] * len(shapes) + [[COPIES]]
    return Case(row, [*shapes, (4, 6)], placements, torch.bfloat16, keywords=keywords)


# These come to the same bits as one process.
EXACT = {
    "stochastic": rounded(ADAMW, UNEVEN if ON_HOST else UNEVEN[:2]),
    "muon": along_first(MUON, MATRICES if ON_HOST else MATRICES[:3]),
}
# These differ in the order of their sums.
CLOSE = {
    "clipped-galore": along_first(GALORE, [*MATRICES[:2], (5,)], keywords={"max_grad_norm": 1.0}),
    "mixed": Case(AUTOMAGIC4, [(3, 5), (1, 7), (4, 6)], [[FIRST], [FIRST], None]),
}
BLOCKS = {
    "adamw8bit": along_first(ADAMW, RAGGED, keywords=EIGHT_BIT),
    "adamw4bit": along_first(ADAMW, RAGGED if ON_HOST else RAGGED[:4], keywords=FOUR_BIT),
}
if ON_HOST:
    EXACT |= {
        "stochastic-muon": rounded(MUON, MATRICES),
        "galore": along_first(GALORE, [*MATRICES, (5,)]),
        "stacked-muon": along_first(MUON.using(flatten_from=0), [(4, 3, 10), (1, 2, 5)]),
        # More than one turn for each rank.
        "large-galore": along_first(GALORE, [(2100, 2000)] * 4, steps=1),
        # The last rank has no row of the moments.
        "paged-galore": along_first(GALORE, [(900, 400)], steps=1, keywords={"is_paged": True}),
        "extremes": along_first(extremes_of("%g"), UNEVEN),
        "lent-extremes": along_first(extremes_of(_CUBE), MATRICES),
    }
    CLOSE |= {str(row): along_first(row, UNEVEN) for row in (*RULES, ASGD, CAME, PRODIGY)}
    CLOSE |= {
        "several-chunks": along_first(AUTOMAGIC4, [(301, 1001)]),
        "flattened": along_first(ADAFACTOR.using(flatten_from=3), [(5, 2, 3, 3)]),
        "scalar-with-a-window": Case(AUTOMAGIC4, [(), (3, 5)], [[COPIES], [FIRST]]),
        "scalar-and-empty": Case(LAMB, [(), (0, 3), (3, 0)], [[COPIES], [FIRST], [FIRST]]),
    }
    BLOCKS |= {"ademamix8bit": along_first(SCHEDULED_ADEMAMIX, RAGGED, keywords=EIGHT_BIT)}
OTHER_BLOCKS = {
    "lamb": along_first(LAMB.setting(max_grad_norm=None), RAGGED, keywords=EIGHT_BIT),
    "muon": along_first(MUON, MATRICES, keywords=EIGHT_BIT),
    "galore": along_first(GALORE, MATRICES, keywords=EIGHT_BIT),
}
OTHER_BLOCKS = {f"{name}8bit": case for name, case in OTHER_BLOCKS.items() if ON_HOST}

# HSDP, FSDP2 over tensor parallelism in both directions, and experts.
GRID = {
    (5, 7): [COPIES, FIRST],
    (6, 9): [FIRST, SECOND],
    (1, 8): [FIRST, SECOND],
    (9, 1): [FIRST, SECOND],
    (12, 5): [_StridedShard(0, split_factor=2), FIRST],
    (11, 5): [_StridedShard(0, split_factor=2), FIRST],
    (7, 6): [FIRST, FIRST],
    (3, 5, 6): [SECOND, FIRST],
    (1, 4, 6): [SECOND, FIRST],
    (4, 4): [COPIES, COPIES],
}
ON_GRID = {
    str(row): Case(row, list(GRID), list(GRID.values()), keywords={"max_grad_norm": 1.0})
    for row in (ADAMW, LAMB, ADAFACTOR, AUTOMAGIC4, MUON.using(flatten_from=0), GALORE)
}
# Rounding to bf16 would magnify the last bit of the norm.
ON_GRID["Muon"].keywords.clear()
ON_GRID["mixed-blocks"] = Case(
    ADAMW, [(6, 9), (300,), (5, 7)], [[FIRST, SECOND], [COPIES, FIRST], [COPIES, FIRST]], steps=1,
    keywords=EIGHT_BIT,
)  # fmt: skip


def count_collectives(mesh):
    counts = []
    for copies in (1, 5):
        optimizer = along_first(AUTOMAGIC4, UNEVEN * copies).build(mesh)
        give_gradients(optimizer, 0)
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as spy:
            optimizer.step()
        counts.append(spy.call_count)
    return counts


def count_gradients_received(mesh):
    """In a step of Muon, a rank receives three tensors as an owner, and two as a lender."""
    optimizer = along_first(MUON, [(6, 8)] * 6).build(mesh)
    give_gradients(optimizer, 0)
    with mock.patch.object(dist, "batch_isend_irecv", wraps=dist.batch_isend_irecv) as spy:
        optimizer.step()
    (fetching,), _ = (call.args for call in spy.call_args_list)
    return sum(operation.op is dist.irecv for operation in fetching) // 3 // (mesh.size() - 1)


def overflow_on_one_rank(mesh):
    outcomes = []
    for row in (LAMB, MUON):
        optimizer, scaler = along_first(row, MATRICES).build(mesh), torch.amp.GradScaler("cpu")
        scaler.scale(torch.ones(()))
        before = [entry["weight"] for entry in gathered(optimizer)]
        give_gradients(optimizer, 0)
        if dist.get_rank() == 1:
            parameters_of(optimizer)[2].grad.to_local()[0, 0] = torch.inf
        scaler.step(optimizer)
        assert_identical([entry["weight"] for entry in gathered(optimizer)], before)
        outcomes.append(optimizer.step_skipped)
    return outcomes


def partial_gradient(mesh):
    optimizer = Case(ADAMW, [(3, 5)], [[COPIES]]).build(mesh)
    share = gradient((3, 5), 0) * (dist.get_rank() == 1)
    parameters_of(optimizer)[0].grad = DTensor.from_local(share, mesh, [Partial()])
    optimizer.step()
    return gathered(optimizer)


def change_of_format(mesh):
    optimizer = along_first(ADAMW, RAGGED, steps=1).train(mesh)
    for step, settings in enumerate([FOUR_BIT, EIGHT_BIT], start=1):
        optimizer.param_groups[0].update(settings)
        give_gradients(optimizer, step)
        optimizer.step()
    return gathered(optimizer)


def change_of_mode(mesh):
    optimizer = along_first(SCHEDULE_FREE, UNEVEN).train(mesh)
    optimizer.eval()
    return gathered(optimizer)


def column_major(mesh):
    def turn(tensor):
        if mesh is None:
            return tensor.mT.contiguous().mT
        part = tensor.to_local().mT.contiguous().mT
        return DTensor.from_local(part, mesh, [FIRST], shape=tensor.shape, stride=tensor.stride())

    results = []
    for row in (GALORE, IN_PLACE):
        params = parameters_of(along_first(row, MATRICES).build(mesh))
        optimizer = row.build([torch.nn.Parameter(turn(param.detach())) for param in params])
        give_gradients(optimizer, 0)
        optimizer.step()
        results.append(gathered(optimizer))
    return results


def shuffled_ranks(_):
    """Torch itself divides only even lengths properly on such a mesh."""
    mesh = DeviceMesh("cpu", [2, 0, 1])
    parts = [distribute_tensor(weight.detach(), mesh, [FIRST]) for weight in weights(EVEN)]
    optimizer = MUON.build([torch.nn.Parameter(part) for part in parts])
    for index, param in enumerate(parameters_of(optimizer)):
        param.grad = distribute_tensor(gradient(param.shape, 0, index), mesh, [FIRST])
    optimizer.step()
    return gathered(optimizer)


def pack_sizes(mesh):
    """Of the all-reduces along the first dimension, whose totals the second divides unevenly."""
    optimizer = Case(ADAFACTOR, [(6, 33), (5, 7)], [[FIRST, SECOND], [FIRST, COPIES]]).build(mesh)
    give_gradients(optimizer, 0)
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as spy:
        optimizer.step()
    calls = (call.args for call in spy.call_args_list)
    return [pack.numel() for pack, _, team in calls if team is mesh.get_group(0)]


def odd_rank(mesh):
    with pytest.raises(NotImplementedError) as caught:
        Case(GALORE.setting(rank=3), [(12, 5)], [GRID[12, 5]]).train(mesh)
    return str(caught.value)


def refusals(mesh):
    def attempt(action):
        with pytest.raises((ValueError, NotImplementedError)) as caught:
            action()
        return str(caught.value)

    def step(param, **keywords):
        param = torch.nn.Parameter(param)
        param.grad = param.detach().clone()
        ADAFACTOR.build([("w", param)], **keywords).step()

    def with_wrong_state():
        optimizer = Case(ADAMW, [(6, 6)], [[FIRST]], steps=1).train(mesh)
        [state] = optimizer.state.values()
        state["exp_avg"] = state["exp_avg"].redistribute(placements=[SECOND])
        optimizer.step()

    def with_failing_collective():
        with (
            mock.patch.object(dist, "all_reduce", side_effect=ValueError("the network is down")),
        ):
            along_first(LAMB, UNEVEN).train(mesh)

    def from_a_bundle():
        with tempfile.TemporaryDirectory() as folder:
            bundle = compile_bundle(folder, "adafactor", host_arch())
            along_first(Own(bundle), [(3, 5)]).train(mesh)

    ones = torch.ones(6, 6)
    uneven = DTensor.from_local(ones, mesh, [FIRST], shape=(99, 6), stride=(6, 1))
    kernel = sharding.spread(torch.ones(4, 6, 3, 3), mesh, [SECOND])
    return {
        "partial": attempt(lambda: step(DTensor.from_local(ones, mesh, [Partial()]))),
        "part": attempt(lambda: step(uneven)),
        "flattened": attempt(lambda: step(kernel, flatten_from=3)),
        "state": attempt(with_wrong_state),
        "collective": attempt(with_failing_collective),
        "bundle": attempt(from_a_bundle) if dist.get_rank() == 0 else None,
    }


EXTRA = [
    count_collectives,
    count_gradients_received,
    overflow_on_one_rank,
    partial_gradient,
    change_of_format,
    change_of_mode,
    column_major,
    shuffled_ranks,
    refusals,
]


@functools.cache
def on_ranks(count):
    cases = EXACT | CLOSE | BLOCKS | OTHER_BLOCKS
    if count == 2:
        cases = {name: cases[name] for name in ("muon", "mixed", *BLOCKS, *OTHER_BLOCKS)}
    return sharding.run((count,), cases, EXTRA if ON_HOST and count == 3 else ())


@functools.cache
def on_grid():
    return sharding.run((2, 2), ON_GRID, [pack_sizes, odd_rank])


def agreed(results, name):
    """Replicated state, step counts and a group's state must not drift apart by a bit."""
    for other in results[1:]:
        assert_identical(other[name], results[0][name])
    return results[0][name]


def assert_close(got, case):
    want, start = snapshot(case.train()), weights(case.shapes)
    for ours, theirs, first in zip(got, want, start, strict=True):
        distance = (theirs["weight"] - first).norm().item()
        assert (ours["weight"] - theirs["weight"]).norm() <= 1e-5 * distance
        # Windows are packed otherwise. They have steered the rate, which is compared.
        states = [
            {name: t for name, t in entry.items() if not name.startswith(("weight", "signs_"))}
            for entry in (ours, theirs)
        ]
        torch.testing.assert_close(*states, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", EXACT)
def test_same_bits_as_one_process(name):
    assert_identical(agreed(on_ranks(3), name), snapshot(EXACT[name].train()))


@pytest.mark.parametrize("name", CLOSE)
def test_matches_one_process(name):
    assert_close(agreed(on_ranks(3), name), CLOSE[name])


@pytest.mark.host_only
def test_every_rule_on_two_ranks(request):
    """The second rank has one row, and then none. Replicas round at random, and must agree."""
    rows = EVERY_RULE if request.config.getoption("exhaustive") else [LAMB, AUTOMAGIC4]
    plain = {str(row): along_first(row, UNEVEN[:2]) for row in rows}
    random = {f"stochastic-{row}": rounded(row, []) for row in rows}
    results = sharding.run((2,), plain | random)
    for name, case in plain.items():
        assert_close(agreed(results, name), case)
    for name, case in random.items():
        [got], [want] = agreed(results, name), parameters_of(case.train())
        assert_identical(got["weight"], want.detach())


@pytest.mark.host_only
@pytest.mark.parametrize("name", [name for name in ON_GRID if name != "mixed-blocks"])
def test_two_dimensional_mesh(name):
    assert_close(agreed(on_grid(), name), ON_GRID[name])


def by_slices(case, formats):
    """Each slice as a tensor of its own, stepped once with each of these settings, and stacked."""
    groups = [[parameter(part) for part in whole] for whole in weights(case.shapes)]
    optimizer = case.row.build([part for group in groups for part in group])
    for step, settings in enumerate(formats):
        optimizer.param_groups[0].update(settings)
        for index, (shape, group) in enumerate(zip(case.shapes, groups, strict=True)):
            for part, values in zip(group, gradient(shape, step, index), strict=True):
                part.grad = values.clone()
        optimizer.step()
    entries = iter(snapshot(optimizer))
    stacks = [[next(entries) for _ in group] for group in groups]
    return [
        {name: torch.stack([entry[name] for entry in stack]) for name in stack[0]}
        | {"step": stack[0]["step"]}
        for stack in stacks
    ]


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_restart_at_each_slice(name):
    case = BLOCKS[name]
    assert_identical(agreed(on_ranks(3), name), by_slices(case, [case.keywords] * case.steps))


@pytest.mark.host_only
class TestOnHost:
    @pytest.mark.parametrize("name", ["muon", "mixed", *BLOCKS, *OTHER_BLOCKS])
    def test_two_ranks_match_three(self, name):
        two, three = (agreed(on_ranks(count), name) for count in (2, 3))
        assert any(t.dtype == torch.uint8 for t in two[2].values()) == (name != "muon")
        if name in ("mixed", "lamb8bit"):
            torch.testing.assert_close(two, three, rtol=1e-5, atol=1e-7)
        else:
            assert_identical(two, three)

    def test_state_stays_f32_where_shards_could_split_a_block(self):
        types = [entry["exp_avg"].dtype for entry in agreed(on_grid(), "mixed-blocks")]
        assert types == [torch.float32, torch.float32, torch.uint8]

    def test_state_is_converted_slice_by_slice(self):
        want = by_slices(along_first(ADAMW, RAGGED), [{}, FOUR_BIT, EIGHT_BIT])
        assert_identical(agreed(on_ranks(3), "change_of_format"), want)

    def test_schedule_free_weights_move_to_their_average(self):
        assert_identical(agreed(on_ranks(3), "change_of_mode"), change_of_mode(None))

    def test_parts_need_not_be_contiguous(self):
        got = agreed(on_ranks(3), "column_major")
        torch.testing.assert_close(got, column_major(None), rtol=1e-6, atol=1e-7)

    def test_a_mesh_may_list_its_ranks_in_any_order(self):
        want = along_first(MUON, EVEN, steps=1).train()
        assert_identical(agreed(on_ranks(3), "shuffled_ranks"), snapshot(want))

    def test_replicas_find_their_totals_at_the_same_place(self):
        """Among three ranks or more, the place decides the order of a sum."""
        assert agreed(on_grid(), "pack_sizes")

    def test_state_that_torch_could_not_gather_is_refused(self):
        phrase = "parameter 0 of group 0: the state 'exp_avg' has shape (3, 5); under _StridedShard"
        assert all(phrase in results["odd_rank"] for results in on_grid())

    def test_collectives_do_not_grow_with_the_tensors(self):
        few, many = agreed(on_ranks(3), "count_collectives")
        assert 0 < few == many

    def test_ranks_share_out_the_matrices(self):
        assert agreed(on_ranks(3), "count_gradients_received") == 2

    def test_an_overflow_on_one_rank_stops_all(self):
        assert agreed(on_ranks(3), "overflow_on_one_rank") == [True, True]

    def test_a_partial_gradient_is_summed(self):
        want = Case(ADAMW, [(3, 5)], [None], steps=1).train()
        assert_identical(agreed(on_ranks(3), "partial_gradient"), snapshot(want))

    @pytest.mark.parametrize(
        ("name", "phrase"),
        [
            ("partial", "'w': the weight has the placement Partial"),
            ("part", "part of a weight of shape [99, 6] has shape [6, 6]; expected [33, 6]"),
            ("flattened", "'w': with flatten_from, the state 'col_var' needs"),
            ("state", "the state 'exp_avg' is a DTensor of shape (6, 6) with placements (Shard"),
            ("collective", "the network is down"),
            ("bundle", "sharded parameters need the compiler"),
        ],
    )
    def test_errors_name_their_cause(self, name, phrase):
        assert phrase in on_ranks(3)[0]["refusals"][name]
