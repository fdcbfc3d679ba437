"""`torch.optim.Optimizer` subclasses whose steps are compiled from specs.

Beside its own arguments, every class takes these keywords, also for each parameter group:

state_format
    "f32", "bf16", "f16" or "dynamic8", or a dict of those by state name.
min_8bit_size
    Tensors with fewer elements, by default 4096, keep f32 in place of 8-bit state.
is_paged
    Large state lives in managed memory on a GPU, and in a mapped file on the CPU.
offload
    State stays on the host, and the step runs there, for weights on a GPU.
"""

from fusestep.optim._bitsandbytes import (
    Adam8bit,
    Adam32bit,
    AdamW8bit,
    AdamW32bit,
    AdEMAMix,
    AdEMAMix8bit,
    AdEMAMix32bit,
)
from fusestep.optim._deepspeed import CPUAdam
from fusestep.optim._paged import (
    PagedAdam,
    PagedAdam8bit,
    PagedAdam32bit,
    PagedAdamW,
    PagedAdamW8bit,
    PagedAdamW32bit,
    PagedAdEMAMix,
    PagedAdEMAMix8bit,
    PagedAdEMAMix32bit,
)
from fusestep.optim._torch import SGD, Adam, AdamW

__all__ = [
    "SGD",
    "AdEMAMix",
    "AdEMAMix8bit",
    "AdEMAMix32bit",
    "Adam",
    "Adam8bit",
    "Adam32bit",
    "AdamW",
    "AdamW8bit",
    "AdamW32bit",
    "CPUAdam",
    "PagedAdEMAMix",
    "PagedAdEMAMix8bit",
    "PagedAdEMAMix32bit",
    "PagedAdam",
    "PagedAdam8bit",
    "PagedAdam32bit",
    "PagedAdamW",
    "PagedAdamW8bit",
    "PagedAdamW32bit",
]

# Pickles name a class by its module, and only this one is public.
for _name in __all__:
    globals()[_name].__module__ = __name__
