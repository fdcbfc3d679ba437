"""Fine-tune DistilGPT2 on a text file, with AdEMAMix and 8-bit optimizer state.

python examples/finetune.py book.txt --compare --plot loss.png
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

from fusestep.optim import AdEMAMix, AdEMAMix8bit

MODEL = "distilbert/distilgpt2"
BATCH_SIZE = 1
SEQUENCE_LENGTH = 48
LEARNING_RATE = 5e-5
HELD_OUT_SEQUENCES = 32
EVALUATE_EVERY = 50


@dataclass
class Losses:
    training: list[float] = field(default_factory=list)
    held_out: dict[int, float] = field(default_factory=dict)


def load_text(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Cuts the text into sequences of tokens, and sets a random few aside."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = torch.tensor(tokenizer.encode(path.read_text(encoding="utf-8"), verbose=False))
    needed = 2 * HELD_OUT_SEQUENCES * SEQUENCE_LENGTH
    if len(tokens) < needed:
        raise SystemExit(f"{path} has {len(tokens)} tokens; at least {needed} are needed")
    sequences = tokens.unfold(0, SEQUENCE_LENGTH, SEQUENCE_LENGTH)
    order = torch.randperm(len(sequences), generator=torch.Generator().manual_seed(0))
    return sequences[order[HELD_OUT_SEQUENCES:]], sequences[order[:HELD_OUT_SEQUENCES]]


@torch.no_grad()
def evaluate(model: torch.nn.Module, sequences: torch.Tensor) -> float:
    model.eval()
    losses = [model(batch, labels=batch).loss for batch in sequences.chunk(4)]
    return torch.stack(losses).mean().item()


def load_model() -> torch.nn.Module:
    model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(MODEL)
    return model


def train(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, sequences: torch.Tensor, steps: int
) -> Iterator[float]:
    """Yields each step's loss."""
    torch.manual_seed(0)  # Every run sees the same batches and the same dropout.
    for _ in range(steps):
        batch = sequences[torch.randint(len(sequences), (BATCH_SIZE,))]
        model.train()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def finetune(
    optimizer_class: type[AdEMAMix] | type[AdEMAMix8bit],
    training: torch.Tensor,
    held_out: torch.Tensor,
    steps: int,
) -> Losses:
    model = load_model()
    # The slow average is phased in over the run, as the AdEMAMix paper advises.
    optimizer = optimizer_class(model.parameters(), lr=LEARNING_RATE, t_alpha=steps, t_beta3=steps)

    losses = Losses(held_out={0: evaluate(model, held_out)})
    run = train(model, optimizer, training, steps)
    progress = tqdm(run, total=steps, desc=optimizer_class.__name__, unit="step")
    for step, loss in enumerate(progress, start=1):
        losses.training.append(loss)
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
        if step % EVALUATE_EVERY == 0 or step == steps:
            losses.held_out[step] = evaluate(model, held_out)
    return losses


def plot(runs: dict[str, Losses], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    window = min(20, *(len(losses.training) for losses in runs.values()))
    # The curves nearly coincide, so the second is dashed to let the first show.
    for (name, losses), line in zip(runs.items(), ("-", "--"), strict=False):
        smooth = torch.tensor(losses.training).unfold(0, window, 1).mean(1)
        left.plot(range(window, window + len(smooth)), smooth, line)
        right.plot(list(losses.held_out), list(losses.held_out.values()), "o" + line, label=name)
    left.set(title=f"Training (mean of {window} steps)", ylabel="Loss, nats per token")
    right.set(title="Held out")
    right.legend(frameon=False)
    for axes in (left, right):
        axes.set_xlabel("Step")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a UTF-8 text file to learn from")
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--compare", action="store_true", help="also train with f32 state")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the losses to this image")
    args = parser.parse_args()
    if not args.text.is_file():
        parser.error(f"{args.text} is not a file")
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    training, held_out = load_text(args.text)
    runs = {"8-bit state": finetune(AdEMAMix8bit, training, held_out, args.steps)}
    if args.compare:
        runs["f32 state"] = finetune(AdEMAMix, training, held_out, args.steps)

    for name, losses in runs.items():
        before, after = losses.held_out[0], losses.held_out[args.steps]
        print(f"Held-out loss with {name}: {before:.4f} -> {after:.4f}")
    if args.compare:
        narrow, full = (losses.held_out[args.steps] for losses in runs.values())
        print(f"Relative difference: {(narrow - full) / full:+.3%}")
    if args.plot:
        plot(runs, args.plot)


if __name__ == "__main__":
    main()
