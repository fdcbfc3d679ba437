"""Repeatable weights and gradients, on the device under test."""

import copy
import io
import pickle
from pathlib import Path

import torch

from support.devices import gpu_of, placed

# The stand-in works on CPU tensors, so only --device=cuda changes this.
DEVICE = torch.device("cpu")
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}

# A short last block, a vector tail and a tensor shorter than any vector.
SHAPES = [(9, 31), (70,), (3,)]

# Second moments must fall as well as rise, or amsgrad would change nothing.
_GRADIENT_SCALES = [1.0, 0.1, 0.3, 2.0, 0.05]


def load_data(name):
    return torch.load(Path(__file__).parents[1] / "data" / f"{name}.pt", weights_only=True)


def through_a_file(checkpoint):
    file = io.BytesIO()
    torch.save(checkpoint, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def repickle(value):
    return pickle.loads(pickle.dumps(value))


DUPLICATORS = [copy.deepcopy, repickle]


def exact(tensor):
    """An f64 copy on the host, where the references work."""
    return tensor.detach().to("cpu", torch.float64, copy=True)


def noise(shape, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float32).to(DEVICE)


def parameter(values, dtype=torch.float32):
    return torch.nn.Parameter(torch.as_tensor(values).detach().to(DEVICE, dtype, copy=True))


def weights(shapes=SHAPES, dtype=torch.float32):
    """Small enough that a step shows in bf16, and clear of zero so that decay does."""
    draws = [noise(shape, seed) for seed, shape in enumerate(shapes)]
    return [parameter(0.1 * draw + 0.05 * draw.sign(), dtype) for draw in draws]


def twins(params, gpu="same"):
    """Copies of weights: where each is, or else on one GPU or, for None, on the host."""
    return [
        torch.nn.Parameter(placed(p, gpu_of(p) if gpu == "same" else gpu), p.requires_grad)
        for p in params
    ]


def gradient(shape, step, index=0):
    return noise(shape, 1000 * (step + 1) + index) * _GRADIENT_SCALES[step % len(_GRADIENT_SCALES)]


def in_two_groups(params):
    return [{"params": params[:1]}, {"params": params[1:]}]


def falling(build, params):
    """With two groups, and the changing rate that corrected decay and ASGD need to show."""

    def lower(optimizer, *_):
        for group in optimizer.param_groups:
            group["lr"] *= 0.9

    optimizer = build(in_two_groups(params))
    optimizer.register_step_post_hook(lower)
    return optimizer


def parameters_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def set_gradients(params, step=0):
    for index, param in enumerate(params):
        if param.requires_grad:
            values = gradient(param.shape, step, index).to(param.dtype)
            param.grad = placed(values, gpu_of(param))


def backward(params, step, scale=lambda loss: loss):
    """A backward pass that makes those gradients."""
    terms = [(p.float() * gradient(p.shape, step, i)).sum() for i, p in enumerate(params)]
    scale(sum(terms)).backward()


def train(optimizer, steps, start=0):
    """Step on gradients that depend only on the step and the parameter's position."""
    for step in range(start, start + steps):
        set_gradients(parameters_of(optimizer), step)
        optimizer.step()
    return optimizer
