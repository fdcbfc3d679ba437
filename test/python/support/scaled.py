"""The formats with blocks of 64, in f64: tables of their values, and a search for the nearest."""

from dataclasses import dataclass

import torch

from support.dynamic8 import finite
from support.tensors import exact

BLOCK = 64


def _mu_law(chords, intervals):
    """As G.711 draws it: each chord has equal intervals, twice as wide as the last chord's."""
    widths = (2.0 ** torch.arange(chords, dtype=torch.float64)).repeat_interleave(intervals)
    levels = widths.cumsum(0) - widths
    return levels / levels[-1]


_E4M3 = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).double() / 448


def for_each_element(scales, shape):
    return exact(scales).repeat_interleave(BLOCK)[: shape.numel()].reshape(shape)


def scales_of(values):
    flat = finite(values).abs().flatten()
    return torch.nn.functional.pad(flat, (0, -flat.numel() % BLOCK)).reshape(-1, BLOCK).amax(1)


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    bits: int
    signed_levels: torch.Tensor
    unsigned_levels: torch.Tensor

    def __str__(self):
        return self.name

    def levels(self, signed):
        """The magnitudes that it can hold, from 0 to 1."""
        return self.signed_levels if signed else self.unsigned_levels

    def scale_name(self, state):
        return f"{state}_{self.name}_absmax"

    def shape_of_codes(self, shape):
        if self.bits == 8:
            return tuple(shape)
        if shape and shape[-1] % 2 == 0:
            return (*shape[:-1], shape[-1] // 2)
        return ((torch.Size(shape).numel() + 1) // 2,)

    def ranks(self, codes, signed, shape=None):
        """Each code's place among the levels, with its sign."""
        codes = codes.cpu().long()
        if self.bits == 4:
            codes = torch.stack([codes % 16, codes // 16], -1).flatten(-2)
        if shape is not None:
            codes = codes.flatten()[: shape.numel()].reshape(shape)
        if not signed:
            return codes
        if self.name == "fp8":
            return torch.where(codes < 128, codes, 128 - codes)
        return codes - 2 ** (self.bits - 1)

    def nearest_ranks(self, values, signed, nudge=0.0):
        """Each magnitude first moves up by `nudge` of itself and of the first chord's span."""
        values, levels = finite(values), self.levels(signed)
        ratios = (values.abs() / for_each_element(scales_of(values), values.shape)).nan_to_num(0.0)
        ratios = ratios + nudge * (ratios + 16 * levels[1])
        ranks = torch.bucketize(ratios.contiguous(), (levels[:-1] + levels[1:]) / 2)
        return values.sign().long() * (ranks if signed else ranks.clamp(min=1))

    def values_of(self, ranks, scales, signed):
        return (
            ranks.sign() * self.levels(signed)[ranks.abs()] * for_each_element(scales, ranks.shape)
        )

    def decode(self, state, name, signed, shape=None):
        ranks = self.ranks(state[name], signed, shape)
        return self.values_of(ranks, state[self.scale_name(name)], signed)

    def stored(self, values, signed):
        return self.values_of(self.nearest_ranks(values, signed), scales_of(values).float(), signed)


FORMATS = {
    "fp8": Format("fp8", 8, _E4M3, _E4M3),
    "mulaw8": Format("mulaw8", 8, _mu_law(8, 16), _mu_law(16, 16)),
    "mulaw4": Format("mulaw4", 4, _mu_law(4, 2), _mu_law(8, 2)),
}
