"""A blockwise 8-bit quantiser in f64 that finds each code by searching bitsandbytes' tables."""

import torch

from support.tensors import exact, load_data

BLOCK = 256
SIGNED_ZERO = 127

_TABLES = {name: table.double() for name, table in load_data("dynamic8_tables").items()}


def table(signed):
    return _TABLES["signed" if signed else "unsigned"]


def midpoints(signed):
    return (table(signed)[:-1] + table(signed)[1:]) / 2


def block_count(size):
    return -(-size // BLOCK)


def finite(values):
    return exact(values).nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def _for_each_element(scales, like):
    return exact(scales).repeat_interleave(BLOCK)[: like.numel()].reshape(like.shape)


def scales_of(values):
    """Each block's finite value of largest magnitude; the positive one if two tie."""
    flat = finite(values).flatten()
    blocks = torch.nn.functional.pad(flat, (0, -flat.numel() % BLOCK)).reshape(-1, BLOCK)
    low, high = blocks.aminmax(dim=1)
    return torch.where(high >= -low, high, low)


def codes_of(values, signed, nudge=0.0):
    """The nearest codes, after moving each scaled value up by `nudge` of its magnitude."""
    values = finite(values)
    ratios = (values / _for_each_element(scales_of(values), values)).nan_to_num(nan=0.0)
    codes = torch.bucketize((ratios + nudge * ratios.abs()).contiguous(), midpoints(signed))
    return codes if signed else torch.where(values > 0, codes.clamp(min=1), codes)


def decode(codes, scales, signed):
    return table(signed)[codes.cpu().long()] * _for_each_element(scales, codes)
