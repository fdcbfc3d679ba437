"""Inputs and checks that the tests of Muon and GaLore share."""

import io

import torch

from support.checks import assert_identical, snapshot
from support.tensors import DEVICE, exact, gradient, noise, parameters_of, train, twins


def with_spectrum(shape, values, seed=0):
    """An f32 matrix with these singular values, and random singular vectors."""
    left, right = (
        torch.linalg.qr(exact(noise((side, len(values)), seed + 50 + axis))).Q
        for axis, side in enumerate(shape)
    )
    return (left * torch.as_tensor(values).double() @ right.T).to(DEVICE, torch.float32)


def step_with(optimizer, *grads):
    for param, grad in zip(parameters_of(optimizer), grads, strict=True):
        param.grad = None if grad is None else grad.to(param)
    optimizer.step()
    return optimizer


def assert_finite(optimizer):
    for entry in snapshot(optimizer):
        assert [name for name, tensor in entry.items() if not tensor.isfinite().all()] == []


def assert_resumes(build, params, saved_at, steps):
    """A run that goes through a file after `saved_at` steps has the bits of one that does not."""
    optimizer = train(build(params), saved_at)
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    resumed = build(twins(params))
    resumed.load_state_dict(torch.load(file, weights_only=True))
    for each in (optimizer, resumed):
        train(each, steps - saved_at, start=saved_at)
    assert_identical(snapshot(resumed), snapshot(optimizer))


def backward(optimizer, step, scale=lambda loss: loss):
    """A backward pass that makes the gradients which `train` would set."""
    params = enumerate(parameters_of(optimizer))
    scale(sum((p.float() * gradient(p.shape, step, i)).sum() for i, p in params)).backward()


def assert_steps_in_backward(build, params, steps):
    control, optimizer = train(build(twins(params)), steps), build(params, in_backward=True)
    for step in range(steps):
        backward(optimizer, step)
        assert all(param.grad is None for param in params)
        optimizer.step()
    assert_identical(snapshot(optimizer), snapshot(control))


def assert_follows_a_scaler(build, params, steps):
    """Powers of two change no bit, and nor does an overflow before each step."""
    runs = {scale: build(twins(params)) for scale in (1.0, 1024.0)}
    for scale, optimizer in runs.items():
        scaler = torch.amp.GradScaler(DEVICE.type, init_scale=scale)
        for step in range(steps):
            for overflows in (True, False) if scale > 1 and step else (False,):
                before = snapshot(optimizer)
                optimizer.zero_grad()
                backward(optimizer, step, scaler.scale)
                if overflows:
                    parameters_of(optimizer)[0].grad.view(-1)[1] = torch.inf
                scaler.step(optimizer)
                scaler.update()
                assert optimizer.step_skipped == overflows
                if overflows:
                    assert_identical(snapshot(optimizer), before)
    assert_identical(*map(snapshot, runs.values()))


def assert_replays(optimizer, record):
    """`optimizer` holds the record's weights, in their order."""
    history = [snapshot(step_with(optimizer, *grads)) for grads in record["grads"]]
    for step, wanted in record["after"].items():
        for got, want, start in zip(history[step - 1], wanted, record["params"], strict=True):
            allowed = record["tolerance"] * (exact(want) - exact(start)).norm()
            assert (exact(got["weight"]) - exact(want)).norm() <= allowed, f"step {step}"
