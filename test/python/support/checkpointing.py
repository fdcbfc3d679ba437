"""Shorthand for `torch.distributed.checkpoint`, with a model of just the optimizer's weights."""

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as named

from support.tensors import parameters_of


def get(optimizer, flat=False, **options):
    model = torch.nn.ParameterList(parameters_of(optimizer))
    options = named.StateDictOptions(flatten_optimizer_state_dict=flat, **options)
    return named.get_optimizer_state_dict(model, optimizer, options=options)


def put(optimizer, checkpoint, flat=False, **options):
    model = torch.nn.ParameterList(parameters_of(optimizer))
    options = named.StateDictOptions(flatten_optimizer_state_dict=flat, **options)
    named.set_optimizer_state_dict(model, optimizer, checkpoint, options=options)
    return optimizer


def save(checkpoint, folder):
    dcp.save(checkpoint, storage_writer=dcp.FileSystemWriter(folder, sync_files=False))


def load(optimizer, folder, flat=False, **planning):
    checkpoint = get(optimizer, flat)
    dcp.load(checkpoint, checkpoint_id=folder, planner=dcp.DefaultLoadPlanner(**planning))
    put(optimizer, checkpoint, flat)
