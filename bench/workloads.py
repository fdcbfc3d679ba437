"""Lists of parameters, with random gradients, for an optimizer to step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Shape = tuple[int, ...]
OptimizerFactory = Callable[[list[Tensor]], torch.optim.Optimizer]

# In f32: a weight, a gradient, three states for each side, and two temporaries.
ROW_BYTES_PER_ELEMENT = 4 * 10


@dataclass(frozen=True)
class Workload:
    shapes: Sequence[Shape]
    dtype: torch.dtype = torch.float32

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes))

    def within(self, max_bytes: float) -> "Workload":
        """Leaves out the tensors that would take a row past `max_bytes`."""
        kept: list[Shape] = []
        for shape in self.shapes:
            needed = ROW_BYTES_PER_ELEMENT * math.prod(shape)
            if needed <= max_bytes:
                kept.append(shape)
                max_bytes -= needed
        if not kept:
            raise MemoryError
        return replace(self, shapes=kept)

    def parameters(self, device: str = "cpu") -> list[Tensor]:
        generator = torch.Generator(device).manual_seed(0)

        def draw(shape: Shape, std: float) -> Tensor:
            values = torch.empty(shape, device=device)
            return values.normal_(std=std, generator=generator).to(self.dtype)

        params: list[Tensor] = []
        for shape in self.shapes:
            param = torch.nn.Parameter(draw(shape, std=0.02))
            param.grad = draw(shape, std=0.01)
            params.append(param)
        return params


def gradient(param: Tensor) -> Tensor:
    assert param.grad is not None
    return param.grad


def _gpt2_small_shapes() -> list[Shape]:
    vocabulary, context, width, layers = 50257, 1024, 768, 12

    def linear(inputs: int, outputs: int) -> list[Shape]:
        return [(inputs, outputs), (outputs,)]

    norm: list[Shape] = [(width,), (width,)]
    attention = norm + linear(width, 3 * width) + linear(width, width)
    feed_forward = norm + linear(width, 4 * width) + linear(4 * width, width)
    return [(vocabulary, width), (context, width), *(attention + feed_forward) * layers, *norm]


def _resnet50_shapes() -> list[Shape]:
    def normed(inputs: int, outputs: int, kernel: int) -> list[Shape]:
        return [(outputs, inputs, kernel, kernel), (outputs,), (outputs,)]

    shapes, inputs = normed(3, 64, 7), 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        outputs = 4 * width
        for _ in range(blocks):
            shapes += normed(inputs, width, 1) + normed(width, width, 3) + normed(width, outputs, 1)
            if inputs != outputs:
                shapes += normed(inputs, outputs, 1)
            inputs = outputs
    return [*shapes, (1000, inputs), (1000,)]


GPT2 = Workload(_gpt2_small_shapes())
GPT2_BF16 = Workload(GPT2.shapes, torch.bfloat16)
LORA = Workload([(8, 768), (768, 8)] * 256)
RESNET50 = Workload(_resnet50_shapes())
TINY = Workload([(256,)] * 1000)
TEN_THOUSAND = Workload([(256,)] * 10_000)
GPT2_TENTH = Workload([(shape[0] // 10, *shape[1:]) for shape in GPT2.shapes])
