"""Fits a linear model in NumPy with 8-bit AdamW. It needs no torch."""

import numpy as np

from fusestep.arrays import Optimizer

STEPS = 400

random = np.random.default_rng(0)
truth = random.standard_normal((64, 128), dtype=np.float32)
weight = np.zeros_like(truth)
bias = np.zeros(128, dtype=np.float32)

optimizer = Optimizer(
    "adamw",
    [{"params": [weight]}, {"params": [bias], "weight_decay": 0}],
    state_format="dynamic8",
)

losses = []
for step in range(STEPS):
    inputs = random.standard_normal((32, 64), dtype=np.float32)
    error = inputs @ weight + bias - (inputs @ truth + 1)
    losses.append(np.mean(error**2))
    optimizer.set_hyper("lr", 0.1 * (1 - step / STEPS))
    optimizer.step([2 * inputs.T @ error / error.size, 2 * error.sum(axis=0) / error.size])
    if (step + 1) % 100 == 0:
        print(f"step {step + 1}  loss {losses[-1]:.5f}")

assert losses[-1] < losses[0] / 1000
