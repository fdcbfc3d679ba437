"""A training loop, in which a step meets fresh gradients and torch's spinning workers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.timing import Trial, timed

BATCH_SHAPE = (4, 64)


@dataclass(frozen=True)
class Size:
    vocabulary: int
    width: int
    heads: int
    layers: int


# About 5M parameters.
SMALL = Size(vocabulary=4096, width=256, heads=4, layers=4)


class TrainingLoop:
    """A transformer that learns to repeat its input."""

    def __init__(self, size: Size = SMALL) -> None:
        torch.manual_seed(0)
        self._vocabulary, width = size.vocabulary, size.width
        layers = [
            nn.TransformerEncoderLayer(width, size.heads, 4 * width, dropout=0.0, batch_first=True)
            for _ in range(size.layers)
        ]
        self._model = nn.Sequential(
            nn.Embedding(size.vocabulary, width), *layers, nn.Linear(width, size.vocabulary)
        )

    def parameters(self) -> list[Tensor]:
        return list(self._model.parameters())

    def trial(self, optimizer: torch.optim.Optimizer) -> Trial:
        """One whole iteration, of which only the optimizer's step is timed."""
        step = timed(optimizer.step)

        def iteration() -> float:
            optimizer.zero_grad()
            tokens = torch.randint(self._vocabulary, BATCH_SHAPE)
            logits = self._model(tokens)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
            torch.autograd.backward(loss)
            return step()

        return iteration
