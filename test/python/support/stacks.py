"""What the tests of Trainer, Accelerate and DeepSpeed share.

Those packages keep global state, so they are imported only in processes of their own.
"""

import importlib.util
import os
import traceback

import pytest
import torch
import torch.distributed as dist

from support import ranks

VOCABULARY = 32
OFFLOAD = {"offload_optimizer": {"device": "cpu", "pin_memory": False}}


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


def import_deepspeed():
    import deepspeed

    # Else it compiles an op for shared memory, which gloo can do without.
    deepspeed.ops.__compatible_ops__ = {}
    # As a launcher would. The group exists already, so nothing looks for a host or a port.
    count, rank = str(dist.get_world_size()), str(dist.get_rank())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=count, LOCAL_WORLD_SIZE=count)
    return deepspeed


def deepspeed_config(zero):
    return {
        "zero_optimization": zero | {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes))


def tokens(seed, count=2):
    return torch.randint(VOCABULARY, (count, 8), generator=torch.Generator().manual_seed(seed))


def loss_of(model, seed):
    return model(input_ids=tokens(seed), labels=tokens(seed)).loss


def weights_of(model):
    return {name: weight.detach().clone() for name, weight in model.named_parameters()}


class Scenarios:
    """Functions of a folder. Imports cost more than all of them, so they share their processes."""

    def __init__(self):
        self.cases = {}

    def add(self, *values):
        """A decorator. With `values`, there is a case for each, as the second argument."""

        def register(function):
            for arguments in [(value,) for value in values] or [()]:
                name = function.__name__ + "".join(f"[{value}]" for value in arguments)
                self.cases[name] = (function, arguments)
            return function

        return register

    def run(self, count, folder):
        ranks.run(count, _run_cases, self.cases, folder)


def _run_cases(cases, folder):
    os.environ.update(HF_HUB_OFFLINE="1", MASTER_ADDR="127.0.0.1", DS_ACCELERATOR="cpu")
    os.environ.update(CUDA_VISIBLE_DEVICES="")
    os.environ.update(TRITON_CACHE_DIR=str(folder / "triton"), OMP_NUM_THREADS="1")
    os.environ.update(TORCH_EXTENSIONS_DIR=str(folder / "ops"))
    failures = []
    for number, (name, (function, arguments)) in enumerate(cases.items()):
        try:
            function(folder / str(number), *arguments)
        except (Exception, pytest.fail.Exception):
            failures.append(f"{name}\n{traceback.format_exc()}")
            # The ranks may be out of step now.
            if dist.get_world_size() > 1:
                break
    assert not failures, "\n".join(failures)
    assert not list(folder.glob("ops/*")), "DeepSpeed has compiled an op"
