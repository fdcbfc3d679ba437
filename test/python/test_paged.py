"""Paged state: a mapped file on the CPU, and managed memory on a GPU."""

import gc
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import fusestep.optim
from support import devices, standin
from support.checks import assert_same_bits, checked_training, refused
from support.storage import formats_of, precise_in
from support.table import ADAMW, AUTOMAGIC4, CLASSES
from support.tensors import DUPLICATORS, parameters_of, set_gradients, train, twins, weights

pytestmark = pytest.mark.standin

# The least size that is paged, after one that is not, so that a late failure would show.
SMALL, LARGE = (70,), (250, 400)
SHAPES = [SMALL, LARGE]

PAGED_CLASSES = [row for row in CLASSES if row.class_name.startswith("Paged")]
OTHER_CLASSES = [row for row in CLASSES if row not in PAGED_CLASSES]

both_formats = pytest.mark.parametrize("fmt", ["f32", "dynamic8"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "pages"
    folder.mkdir()
    monkeypatch.setenv("FUSESTEP_PAGE_DIR", str(folder))
    return folder


def mappings_in(folder):
    """The address ranges of this process that map an unlinked file directly in `folder`."""
    ranges = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_, name = line.split(maxsplit=5)
        # Writes to a private mapping would go to RAM, not to the file.
        if permissions == "rw-s" and name.endswith(" (deleted)") and Path(name).parent == folder:
            ranges.append(range(*(int(end, 16) for end in span.split("-"))))
    return ranges


def is_mapped(address, folder):
    return any(address in span for span in mappings_in(folder))


def is_paged(address, folder):
    if devices.UNDER_TEST == "cpu":
        return is_mapped(address, folder)
    return devices.is_managed(address)


def moments(optimizer, param):
    state = optimizer.state[param]
    return [state[name] for name in (*formats_of(state), *precise_in(state)) if state[name].dim()]


def paging(optimizer, folder):
    """For each parameter, the set of answers to whether a moment of it is paged."""
    return [
        {is_paged(moment.data_ptr(), folder) for moment in moments(optimizer, param)}
        for param in parameters_of(optimizer)
    ]


def assert_pages_and_changes_no_bit(paged, plain, folder):
    assert_same_bits(train(paged, 2), train(plain, 2))
    assert paging(paged, folder) == [{False}, {True}]
    assert paging(plain, folder) == [{False}, {False}]


@pytest.mark.parametrize("row", OTHER_CLASSES, ids=str)
def test_every_class_takes_is_paged(row, folder):
    paged = row.build(weights(SHAPES), is_paged=True)
    assert_pages_and_changes_no_bit(paged, row.build(weights(SHAPES)), folder)


@pytest.mark.rules([AUTOMAGIC4])
def test_a_rule_with_reductions_takes_is_paged(rule, folder):
    # Only a vector has a moment for each element.
    paged, plain = (rule.build(weights([*SHAPES, (100_000,)]), is_paged=x) for x in (True, False))
    assert_same_bits(train(paged, 3), train(plain, 3))
    assert paging(paged, folder)[::2] == [{False}, {True}]


@pytest.mark.parametrize("row", PAGED_CLASSES, ids=str)
def test_a_paged_class_is_its_namesake_with_paged_state(row, folder):
    name = row.class_name.removeprefix("Paged")
    # The bare names Adam and AdamW are torch's classes, not bitsandbytes'.
    namesake = replace(row, class_name=name if name.endswith("bit") else f"{name}32bit")
    paged = row.build(weights(SHAPES))
    assert_pages_and_changes_no_bit(paged, namesake.build(weights(SHAPES)), folder)


@both_formats
def test_paging_begins_at_100_000_elements(fmt, folder):
    optimizer = ADAMW.build(weights([(99_999,), (100_000,)]), is_paged=True, state_format=fmt)
    checked_training(optimizer, ADAMW)
    assert paging(optimizer, folder) == [{False}, {True}]


def test_each_group_chooses_for_itself(folder):
    first, second = weights([LARGE, LARGE])
    optimizer = ADAMW.build([{"params": [first]}, {"params": [second], "is_paged": True}])
    assert paging(train(optimizer, 1), folder) == [{False}, {True}]


@both_formats
def test_a_transposed_weight(fmt, folder):
    def build(**keywords):
        params = [torch.nn.Parameter(param.detach().t()) for param in weights(SHAPES)]
        return ADAMW.build(params, state_format=fmt, **keywords)

    assert_pages_and_changes_no_bit(build(is_paged=True), build(), folder)


@both_formats
@pytest.mark.parametrize(("saved", "built"), [(True, True), (False, True), (True, False)])
def test_loading_keeps_the_paging_that_was_asked_for(fmt, saved, built, folder):
    source = train(ADAMW.build(weights(SHAPES), is_paged=saved, state_format=fmt), 1)
    target = ADAMW.build(twins(parameters_of(source)), is_paged=built)
    target.load_state_dict(source.state_dict())
    assert target.param_groups[0]["is_paged"] == built
    assert paging(target, folder) == [{False}, {built}]
    assert_same_bits(train(target, 1, start=1), train(source, 1, start=1))
    assert paging(target, folder) == [{False}, {built}]


def test_state_converted_on_loading_is_paged(folder):
    checkpoint = train(ADAMW.build(weights(SHAPES)), 1).state_dict()
    paged = fusestep.optim.PagedAdamW8bit(weights(SHAPES))
    plain = fusestep.optim.AdamW8bit(weights(SHAPES))
    for optimizer in (paged, plain):
        optimizer.load_state_dict(checkpoint)
    assert paging(paged, folder) == [{False}, {True}]
    assert_pages_and_changes_no_bit(paged, plain, folder)


@both_formats
@pytest.mark.parametrize("duplicate", DUPLICATORS)
def test_a_copy_is_paged_and_independent(fmt, duplicate, folder):
    original = train(ADAMW.build(weights(SHAPES), is_paged=True, state_format=fmt), 1)
    twin = duplicate(original)
    assert paging(twin, folder) == [{False}, {True}]
    assert_same_bits(train(twin, 1, start=1), train(original, 1, start=1))
    assert paging(twin, folder) == [{False}, {True}]


@both_formats
def test_the_memory_goes_with_the_optimizer(fmt, folder):
    [param] = weights([LARGE])
    optimizer = train(ADAMW.build([param], is_paged=True, state_format=fmt), 1)
    addresses = [moment.data_ptr() for moment in moments(optimizer, param)]
    assert [is_paged(address, folder) for address in addresses] == [True, True]
    del optimizer
    gc.collect()
    assert [is_paged(address, folder) for address in addresses] == [False, False]
    assert mappings_in(folder) == []


def test_a_checkpoint_outlives_the_optimizer():
    paged, plain = (train(ADAMW.build(weights(SHAPES), is_paged=p), 1) for p in (True, False))
    checkpoint, resumed = paged.state_dict(), ADAMW.build(parameters_of(paged))
    del paged
    gc.collect()
    resumed.load_state_dict(checkpoint)
    assert_same_bits(resumed, plain)


@pytest.mark.gpu
def test_managed_state_is_prefetched():
    [param] = weights([LARGE])
    optimizer = train(ADAMW.build([param], is_paged=True), 1)
    if devices.UNDER_TEST == "standin":
        before = standin.counter("prefetches")
        train(optimizer, 1)
        assert standin.counter("prefetches") - before >= len(moments(optimizer, param))
    else:
        torch.cuda.synchronize()
        assert list(map(devices.was_prefetched, moments(optimizer, param))) == [True, True]


@pytest.mark.gpu
def test_offloaded_state_is_paged_to_a_file(folder):
    [param] = weights([LARGE])
    optimizer = train(ADAMW.build([param], is_paged=True, offload=True), 2)
    assert_same_bits(optimizer, train(ADAMW.build(weights([LARGE])), 2))
    assert [is_mapped(m.data_ptr(), folder) for m in moments(optimizer, param)] == [True, True]


@pytest.mark.host_only
def test_the_folder_shows_no_file(folder):
    optimizer = train(ADAMW.build(weights([LARGE]), is_paged=True), 1)
    assert paging(optimizer, folder) == [{True}]
    assert list(folder.iterdir()) == []


@pytest.mark.host_only
def test_the_default_is_the_temporary_folder(folder, monkeypatch):
    monkeypatch.delenv("FUSESTEP_PAGE_DIR")
    optimizer = train(ADAMW.build(weights([LARGE]), is_paged=True), 1)
    assert paging(optimizer, Path(tempfile.gettempdir()).resolve()) == [{True}]
    assert mappings_in(folder) == []


@pytest.mark.host_only
@pytest.mark.parametrize("name", ["missing", "file"])
@pytest.mark.parametrize("action", ["step", "load"])
def test_a_bad_folder_is_refused(name, action, folder, monkeypatch):
    (folder / "file").touch()
    checkpoint = train(ADAMW.build(weights(SHAPES), lr=0.5), 1).state_dict()
    optimizer = ADAMW.build(weights(SHAPES), is_paged=True)
    set_gradients(parameters_of(optimizer))
    with monkeypatch.context() as patch:
        patch.setenv("FUSESTEP_PAGE_DIR", str(folder / name))
        with refused(optimizer, OSError, f"pages/{name}"):
            optimizer.step() if action == "step" else optimizer.load_state_dict(checkpoint)
    assert_pages_and_changes_no_bit(optimizer, ADAMW.build(weights(SHAPES)), folder)
