"""Trains a small network in PyTorch with 8-bit AdamW, fused clipping and a scheduler."""

import torch

import fusestep.optim

STEPS = 400

torch.manual_seed(0)
teacher = torch.nn.Linear(64, 8).requires_grad_(False)
model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 8))

optimizer = fusestep.optim.AdamW(
    model.parameters(), lr=1e-2, state_format="dynamic8", max_grad_norm=1.0
)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

losses = []
for step in range(STEPS):
    inputs = torch.randn(32, 64)
    loss = torch.nn.functional.mse_loss(model(inputs), teacher(inputs))
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()
    scheduler.step()
    losses.append(loss.item())
    if (step + 1) % 100 == 0:
        print(f"step {step + 1}  loss {losses[-1]:.5f}")

assert losses[-1] < losses[0] / 100
