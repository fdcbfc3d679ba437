"""A training loop, in which a step meets fresh gradients and torch's spinning workers."""

import torch
from torch import Tensor, nn

from bench.timing import Trial, timed

VOCABULARY, WIDTH, HEADS, LAYERS = 4096, 256, 4, 4
BATCH_SHAPE = (4, 64)


class TrainingLoop:
    """A transformer of about 5M parameters that learns to repeat its input."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        layers = [
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True)
            for _ in range(LAYERS)
        ]
        self._model = nn.Sequential(
            nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY)
        )

    def parameters(self) -> list[Tensor]:
        return list(self._model.parameters())

    def trial(self, optimizer: torch.optim.Optimizer) -> Trial:
        """One whole iteration, of which only the optimizer's step is timed."""
        step = timed(optimizer.step)

        def iteration() -> float:
            optimizer.zero_grad()
            tokens = torch.randint(VOCABULARY, BATCH_SHAPE)
            logits = self._model(tokens)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
            torch.autograd.backward(loss)
            return step()

        return iteration
