"""Inputs and checks that the tests of Muon and GaLore share."""

import torch

from support.checks import assert_identical, snapshot
from support.tensors import DEVICE, backward, exact, noise, parameters_of, train, twins

# On the CPU, threads take some of these whole, and share the rest.
BATCHED = [(200, 520), (24, 9), (330, 300), (24, 9)] * 3 + [(200, 520), (330, 300), (11, 30)]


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


def assert_steps_in_backward(build, params, steps):
    control, optimizer = train(build(twins(params)), steps), build(params, in_backward=True)
    for step in range(steps):
        backward(params, step)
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
                backward(parameters_of(optimizer), step, scaler.scale)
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
