"""`torch.optim.Optimizer` subclasses whose steps are compiled from specs.

Beside its own arguments, every class takes these keywords, also for each parameter group:

state_format
    "f32", "bf16", "f16", "mulaw8", "dynamic8", "fp8" or "mulaw4", or a dict of those by state
    name.
min_8bit_size
    Tensors with fewer elements, by default 4096, keep f32 in place of 8-bit or 4-bit state.
is_paged
    Large state lives in managed memory on a GPU, and in a mapped file on the CPU.
offload
    State stays on the host, and the step runs there, for weights on a GPU.
rounding, seed
    "nearest" or "stochastic", for 16-bit weights and narrow state; and what decides the chances.
master_weights
    "f32" keeps a full copy of each 16-bit weight, and "split" 8 more bits of it.
max_grad_norm
    Clips gradients by their joint norm, which `optimizer.grad_norm` then holds.
in_backward
    Updates each weight as soon as its gradient is complete, and releases the gradient.
flatten_from
    A tensor with at least this many axes is one matrix: its first axis by the rest. 0 is never.
"""

from fusestep.optim._adopt import ADOPT
from fusestep.optim._automagic import Automagic3, Automagic4
from fusestep.optim._bitsandbytes import (
    Adam8bit,
    Adam32bit,
    AdamW8bit,
    AdamW32bit,
    AdEMAMix,
    AdEMAMix8bit,
    AdEMAMix32bit,
)
from fusestep.optim._came import CAME
from fusestep.optim._deepspeed import CPUAdam
from fusestep.optim._factory import OptimizerFactory
from fusestep.optim._galore import GaLoreAdamW
from fusestep.optim._lomo import LoMo
from fusestep.optim._multi import MultiOptimizer
from fusestep.optim._muon import Muon, MuonWithAdamW
from fusestep.optim._names import available_optimizers, build_optimizer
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
from fusestep.optim._prodigy import Prodigy
from fusestep.optim._schedule_free import AdamWScheduleFree
from fusestep.optim._timm import Adan, CautiousAdamW, Lamb, Lars, Lion
from fusestep.optim._torch import (
    ASGD,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    NAdam,
    RAdam,
    RMSprop,
    Rprop,
)

LAMB = Lamb
LARS = Lars

__all__ = [
    "ADOPT",
    "ASGD",
    "CAME",
    "LAMB",
    "LARS",
    "SGD",
    "AdEMAMix",
    "AdEMAMix8bit",
    "AdEMAMix32bit",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "Adam8bit",
    "Adam32bit",
    "AdamW",
    "AdamW8bit",
    "AdamW32bit",
    "AdamWScheduleFree",
    "Adamax",
    "Adan",
    "Automagic3",
    "Automagic4",
    "CPUAdam",
    "CautiousAdamW",
    "GaLoreAdamW",
    "Lamb",
    "Lars",
    "Lion",
    "LoMo",
    "MultiOptimizer",
    "Muon",
    "MuonWithAdamW",
    "NAdam",
    "OptimizerFactory",
    "PagedAdEMAMix",
    "PagedAdEMAMix8bit",
    "PagedAdEMAMix32bit",
    "PagedAdam",
    "PagedAdam8bit",
    "PagedAdam32bit",
    "PagedAdamW",
    "PagedAdamW8bit",
    "PagedAdamW32bit",
    "Prodigy",
    "RAdam",
    "RMSprop",
    "Rprop",
    "available_optimizers",
    "build_optimizer",
]

# Pickles name a class by its module, and only this one is public.
for _name in __all__:
    globals()[_name].__module__ = __name__
