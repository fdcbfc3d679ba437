"""A run begun with the real bitsandbytes continues here, and goes back."""

import copy

import pytest
import torch

from fusestep import optim
from support.checks import UPDATE_ERROR, assert_identical, assert_stores, refused, states
from support.storage import decode_state, formats_of
from support.tensors import exact, parameters_of, train, twins, weights

bnb = pytest.importorskip("bitsandbytes")
pytestmark = pytest.mark.host_only

NESTED = "__bnb_optimizer_quant_state__"
# The first is quantized, and its last block is short.
SHAPES = [(65, 65), (70,)]
SETTINGS = {"lr": 0.01, "weight_decay": 0.1, "eps": 1e-2}
CLASSES = ["AdamW8bit", "AdEMAMix8bit", "Adam8bit", "AdamW32bit", "AdEMAMix"]


def begun(name, steps=3, **settings):
    return train(getattr(bnb.optim, name)(weights(SHAPES), **SETTINGS | settings), steps)


def flattened(checkpoint):
    state = {key: {"step": e["step"]} | e[NESTED] for key, e in checkpoint["state"].items()}
    return copy.deepcopy(checkpoint | {"state": state})


def successor(optimizer, cls, **keywords):
    return cls(twins(parameters_of(optimizer)), **keywords)


def decoded_by_them(optimizer):
    """Each weight's moments under our names, by bitsandbytes' own decoder."""

    def decode(entry, number, row):
        values = entry[f"state{number}"][row]
        if values.dtype != torch.uint8:
            return exact(values)
        scales, table = entry[f"absmax{number}"][row], entry[f"qmap{number}"]
        return exact(
            bnb.functional.dequantize_blockwise(values, absmax=scales, code=table, blocksize=256)
        )

    places = {"exp_avg": (1, ...), "exp_avg_sq": (2, ...)}
    if optimizer.optimizer_name == "ademamix":
        places |= {"exp_avg": (1, 0), "exp_avg_slow": (1, 1)}
    if optimizer.optimizer_name == "lion":
        del places["exp_avg_sq"]
    entries = [optimizer.state[param] for param in parameters_of(optimizer)]
    return [{name: decode(entry, *place) for name, place in places.items()} for entry in entries]


def assert_same_moments(ours, theirs):
    # The tables agree to within 4 units in the last place, and the product is rounded.
    got = list(map(decode_state, states(ours)))
    torch.testing.assert_close(got, decoded_by_them(theirs), rtol=10 * 2.0**-24, atol=0)
    assert [entry["step"] for entry in states(ours)] == [e["step"] for e in states(theirs)]


def assert_step_alike(ours, theirs, start):
    """Both move the weights by moments that are not yet rounded."""
    before = [exact(param) for param in parameters_of(ours)]
    pairs = (parameters_of(train(each, 1, start)) for each in (ours, theirs))
    for old, got, want in zip(before, *pairs, strict=True):
        assert (exact(got) - exact(want)).norm() <= 1e-4 * (exact(want) - old).norm()


@pytest.mark.parametrize("form", [dict, flattened], ids=["nested", "flat"])
@pytest.mark.parametrize("name", CLASSES)
def test_a_run_continues_and_goes_back(name, form):
    theirs = begun(name)
    ours = successor(theirs, getattr(optim, name))
    ours.load_state_dict(form(theirs.state_dict()))
    assert_same_moments(ours, theirs)
    assert_step_alike(ours, theirs, start=3)

    train(ours, 2, start=4)
    back = successor(ours, getattr(bnb.optim, name))
    ours.export_to(back)
    assert_same_moments(ours, back)
    assert_step_alike(ours, back, start=6)


def test_schedules_come_and_go():
    theirs = begun("AdEMAMix8bit", t_alpha=9, t_beta3=8, alpha=3.0)
    ours = successor(theirs, optim.AdEMAMix8bit)
    ours.load_state_dict(theirs.state_dict())
    assert_step_alike(ours, theirs, start=3)
    ours.export_to(back := successor(ours, bnb.optim.AdEMAMix8bit))
    assert_step_alike(ours, back, start=4)


def test_lion_comes_and_goes():
    theirs = train(bnb.optim.Lion8bit(weights(SHAPES), lr=0.01, betas=(0.8, 0.9)), 3)
    ours = successor(theirs, optim.Lion, state_format="dynamic8")
    ours.load_state_dict(theirs.state_dict())
    assert_same_moments(ours, theirs)
    assert_step_alike(ours, theirs, start=3)
    ours.export_to(back := successor(ours, bnb.optim.Lion8bit))
    assert_same_moments(ours, back)
    assert_step_alike(ours, back, start=4)


def test_its_adam_decays_in_the_decoupled_way():
    theirs = begun("Adam8bit")
    ours = successor(theirs, optim.Adam)
    ours.load_state_dict(theirs.state_dict())
    assert_step_alike(ours, theirs, start=3)


@pytest.mark.parametrize(
    ("name", "fmt"), [("AdamW8bit", None), ("AdamW8bit", "bf16"), ("AdamW32bit", "dynamic8")]
)
def test_state_takes_the_format_that_the_optimizer_was_built_with(name, fmt):
    theirs = begun(name)
    ours = successor(theirs, optim.AdamW, state_format=fmt)
    ours.load_state_dict(theirs.state_dict())
    assert ours.param_groups[0]["state_format"] == fmt
    state = states(ours)[0]
    for key, want in decoded_by_them(theirs)[0].items():
        assert formats_of(state)[key] == (fmt or "f32")
        assert_stores(decode_state(state)[key], want, fmt or "f32", key, UPDATE_ERROR * want.norm())


@pytest.mark.parametrize(("fmt", "name"), [("bf16", "AdamW8bit"), ("dynamic8", "AdamW32bit")])
def test_exported_state_takes_the_format_of_the_target(fmt, name):
    ours = train(optim.AdamW(weights(SHAPES), state_format=fmt), 2)
    before, theirs = states(ours), successor(ours, getattr(bnb.optim, name))
    ours.export_to(theirs)
    formats = ["dynamic8" if name == "AdamW8bit" else "f32", "f32"]
    for old, new, wanted in zip(before, decoded_by_them(theirs), formats, strict=True):
        for key, want in decode_state(old).items():
            assert_stores(new[key], want, wanted, key, UPDATE_ERROR * want.norm())
    train(theirs, 1)
    assert_identical(states(ours), before)


def test_blocks_of_2048_decode_alike():
    theirs = begun("AdamW8bit")
    checkpoint, want = flattened(theirs.state_dict()), {}
    entry = checkpoint["state"][0]
    for number, (name, values) in enumerate(decoded_by_them(theirs)[0].items(), 1):
        codes, rest = bnb.functional.quantize_blockwise(
            values.float(), code=entry[f"qmap{number}"], blocksize=2048
        )
        entry |= {f"state{number}": codes, f"absmax{number}": rest.absmax}
        want[name] = exact(bnb.functional.dequantize_blockwise(codes, rest))
    ours = successor(theirs, optim.AdamW8bit)
    ours.load_state_dict(checkpoint)
    torch.testing.assert_close(decode_state(states(ours)[0]), want, rtol=2.0**-23, atol=0)


@pytest.mark.parametrize(
    ("key", "damage", "phrase"),
    [
        ("state2", lambda _: None, "'state2' is missing"),
        ("state1", lambda t: t[:-1], r"'state1' has shape \(64, 65\); expected \(65, 65\)"),
        ("state1", lambda t: t.int(), r"\['qmap1', 'absmax1'\]|\['absmax1', 'qmap1'\]"),
        ("absmax1", lambda t: t[:-1], "'absmax1' has shape"),
        ("absmax2", lambda t: t.half(), "absmax' has type torch.float16"),
        ("qmap2", lambda t: t.sqrt(), "'qmap2' is not the table"),
        ("step", lambda _: None, "'step' is missing"),
        ("unorm_vec", lambda _: torch.ones(1), "unorm_vec"),
    ],
)
def test_a_damaged_checkpoint_is_refused(key, damage, phrase):
    checkpoint = flattened(begun("AdamW8bit", 1).state_dict())
    checkpoint["state"][0][key] = damage(checkpoint["state"][0].get(key))
    ours = train(optim.AdamW8bit(weights(SHAPES)), 1)
    with refused(ours, ValueError, "parameter 0 of group 0", phrase):
        ours.load_state_dict(checkpoint)


@pytest.mark.parametrize(
    ("name", "cls", "phrase"),
    [
        ("AdEMAMix8bit", optim.AdamW8bit, "'state1' has shape"),
        ("AdamW8bit", optim.AdEMAMix8bit, "'state1' has shape"),
        ("AdamW8bit", optim.Lamb, "not 'lamb'"),
    ],
)
def test_another_rule_is_refused_both_ways(name, cls, phrase):
    theirs, ours = begun(name, 1), train(cls(weights(SHAPES)), 1)
    with refused(ours, ValueError, phrase):
        ours.load_state_dict(theirs.state_dict())
    with pytest.raises(ValueError, match=f"found bitsandbytes.*{name}"):
        ours.export_to(theirs)


@pytest.mark.parametrize(
    ("cls", "setting", "phrase"),
    [
        (optim.AdamW, {"amsgrad": True}, "amsgrad=True"),
        (optim.Adam, {"weight_decay": 0.1}, "decoupled_weight_decay=False"),
        (optim.CPUAdam, {"bias_correction": False}, "bias_correction=False"),
    ],
)
def test_a_setting_that_it_lacks_is_not_exported(cls, setting, phrase):
    ours = train(cls(weights(SHAPES), **setting), 1)
    theirs = successor(ours, bnb.optim.AdamW8bit)
    with pytest.raises(ValueError, match=phrase):
        ours.export_to(theirs)
    assert not theirs.state
