"""Rules that were compiled ahead of time do what the JIT's do."""

import lzma
import re
from pathlib import Path

import pytest
import torch

import fusestep
from support import devices
from support.bundles import compile_bundle, foreign_arch, host_arch, run
from support.tensors import exact, gradient, parameters_of, set_gradients, train, weights

DATA = Path(__file__).parent / "data"

# Each number of axes and each aspect, on both sides of min_8bit_size and of a rank of 4.
SHAPES = [(), (5,), (4100,), (3, 9), (9, 3), (6, 6), (70, 61), (61, 70), (2, 5, 7), (2, 3, 3, 3)]
SHAPES += [(2, 2, 2, 3, 3)]


def load_bundle(folder, rule, *flags):
    gpu = [] if devices.UNDER_TEST == "cpu" else ["--arch=sm_75"]
    return fusestep.load(compile_bundle(folder, rule, host_arch(), *gpu, *flags))


def assert_same_bits(bundled, rule, shapes, dtype=torch.float32, **settings):
    ours, theirs = (
        train(make(weights(shapes, dtype), **settings), 3)
        for make in (bundled, fusestep.load(rule))
    )
    torch.testing.assert_close(parameters_of(ours), parameters_of(theirs), rtol=0, atol=0)
    torch.testing.assert_close(
        ours.state_dict()["state"], theirs.state_dict()["state"], rtol=0, atol=0
    )


@pytest.mark.host_only
@pytest.mark.parametrize("name", [line.split()[0] for line in run("list").splitlines()])
def test_every_rule_covers_every_shape(name, tmp_path):
    assert_same_bits(load_bundle(tmp_path, name), name, SHAPES)


@pytest.mark.host_only
def test_options_and_small_tensors_of_a_matrix_rule(tmp_path):
    bundled = load_bundle(tmp_path, "galore", "--option=rank=4", "--state-format=dynamic8")
    assert_same_bits(bundled, "galore", SHAPES, rank=4, state_format="dynamic8")


@pytest.mark.host_only
def test_a_matrix_with_gaps(tmp_path):
    results = []
    for make in (load_bundle(tmp_path, "muon"), fusestep.load("muon")):
        [weight] = weights([(6, 9)])
        weight.grad = gradient((9, 6), 0).T
        make([weight]).step()
        results.append(weight)
    assert torch.equal(*results)


@pytest.mark.standin
def test_all_cpus_and_the_gpu_in_one_bundle(tmp_path):
    """AdEMAMix has requirements, which the host checks for a GPU."""
    target = "cpu" if devices.UNDER_TEST == "cpu" else "cuda"
    flags = ["--state-format=bf16", "--dtype=bf16", f"--target={target}"]
    bundled = fusestep.load(compile_bundle(tmp_path, "ademamix", *flags))
    shapes = [(5,), (4100,)]
    assert_same_bits(bundled, "ademamix", shapes, torch.bfloat16, state_format="bf16")
    params = weights(shapes, torch.bfloat16)
    with pytest.raises(ValueError, match="beta"):
        train(bundled(params, betas=(0.9, 0.9, 0.5), t_beta3=9, state_format="bf16"), 1)


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("dtype", "settings", "advice"),
    [
        (torch.float16, {}, "--dtype=f16 added, beside --dtype=f32"),
        (
            torch.float32,
            {"amsgrad": True},
            "--option=amsgrad=true added, beside",
        ),
        (torch.float32, {"state_format": "dynamic8"}, "--state-format=dynamic8 added, beside"),
        (torch.float32, {"state_format": {"exp_avg": "bf16"}}, "--state-format=exp_avg=bf16,"),
        (torch.float32, {"max_grad_norm": 1}, "with --clip added$"),
        (
            torch.bfloat16,
            {"master_weights": "split", "rounding": "stochastic", "seed": 1},
            "--dtype=bf16 --master-weights=split --rounding=stochastic added",
        ),
    ],
)
def test_the_flags_that_an_error_names_add_the_variant(dtype, settings, advice, tmp_path):
    params = weights([(4100,)], dtype)
    before = params[0].clone()
    with pytest.raises(NotImplementedError, match=advice) as refusal:
        train(load_bundle(tmp_path, "adamw")(params, **settings), 1)
    assert torch.equal(params[0], before)

    wider = load_bundle(tmp_path, "adamw", *re.findall(r"--\S+", str(refusal.value)))
    assert_same_bits(wider, "adamw", [(4100,), (3,)], dtype, **settings)
    assert_same_bits(wider, "adamw", [(3,)])


@pytest.mark.host_only
def test_more_axes_than_usual(tmp_path):
    shapes = [(2,) * 6, (2, 2)]
    with pytest.raises(NotImplementedError, match="with --axes=6 added"):
        train(load_bundle(tmp_path, "adafactor")(weights(shapes)), 1)
    assert_same_bits(load_bundle(tmp_path, "adafactor", "--axes=6"), "adafactor", shapes)


@pytest.mark.host_only
def test_a_kind_of_tensor_that_the_rule_refuses(tmp_path):
    spec = tmp_path / "picky.mlir"
    spec.write_text("""optim.rule @picky(%p: param, %g: grad) {
      %axes = optim.trait "axes"
      %signs = optim.state "signs" : element, window %axes
      optim.update %signs = push(%signs, %g > 0), %p = %p - %g
    }""")
    bundled = load_bundle(tmp_path, spec)
    assert_same_bits(bundled, spec, [(9,)])
    with pytest.raises(fusestep.SpecError, match=r"picky\.mlir:3.*window's length from 1 to 64"):
        train(bundled(weights([()])), 1)


@pytest.mark.host_only
def test_another_machines_bundle(tmp_path):
    with pytest.raises(NotImplementedError, match=r"code for \w+, which this CPU cannot run"):
        fusestep.load(compile_bundle(tmp_path, "lomo", foreign_arch()))


@pytest.mark.gpu
@pytest.mark.standin
def test_a_gpu_that_the_bundle_lacks(tmp_path):
    for flags, advice in [([], "--target=cuda added"), (["--arch=sm_121"], r"--arch=sm_\d+ added")]:
        bundled = fusestep.load(compile_bundle(tmp_path, "sgd", host_arch(), *flags))
        with pytest.raises(NotImplementedError, match=advice):
            train(bundled(weights()), 1)


def sample(params, steps):
    """data/sampler.mlir, in f64."""
    values = [exact(param) for param in params]
    states = [(0, 0, 0)] * len(values)
    seen = 0
    for step in range(steps):
        grads = [exact(gradient(p.shape, step, index)) for index, p in enumerate(values)]
        for index, g in enumerate(grads):
            m, rows, columns = states[index]
            m = 0.5 * m + g
            rows = rows + (g * g).mean(1, keepdim=True)
            columns = columns + (g * g).mean(0, keepdim=True)
            states[index] = m, rows, columns
            rate = 0.1 * 0.9 ** (step + 1) / (1 + seen) / rows.mean().sqrt()
            values[index] -= rate * (m + g @ g.T @ g / g.numel()) / (rows + columns).sqrt()
        seen += sum(g.abs().mean() for g in grads)
    return values


@pytest.mark.standin
@pytest.mark.parametrize("path", sorted(DATA.glob("*.bundle.xz")), ids=lambda path: path.name)
def test_a_bundle_from_an_earlier_release(path, tmp_path):
    """If this fails, the kernels' ABI or the plans have changed; see docs/bundles.md."""
    if devices.UNDER_TEST == "cuda":
        pytest.skip("its PTX is the stand-in's")
    (tmp_path / "old.bundle").write_bytes(lzma.decompress(path.read_bytes()))
    bundled = fusestep.load(tmp_path / "old.bundle")
    params = weights([(9, 31), (70, 131)])
    start, expected = [exact(param) for param in params], sample(params, 3)
    optimizer = train(bundled(params, state_format="dynamic8"), 3)
    # The second has 8-bit momentum.
    for param, old, new, share in zip(params, start, expected, [1e-5, 5e-3], strict=True):
        assert (exact(param) - new).norm() <= share * (new - old).norm()

    optimizer.param_groups[0]["lr"] = 2
    set_gradients(params)
    with pytest.raises(ValueError, match="lr must be below 1"):
        optimizer.step()
