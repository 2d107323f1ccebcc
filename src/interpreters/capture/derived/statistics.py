"""Histograms and modes."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from effects.capture import Definitions

aten = torch.ops.aten


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if bins <= 0 or not -math.inf < min <= max < math.inf:
        raise RuntimeError(f"histc cannot make {bins} bins from {min} to {max}")
    working = (
        torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.float64
    )
    flat = x.reshape(-1).to(working)
    low, high = flat.new_full((), min), flat.new_full((), max)
    if min == max and len(flat):
        low, high = flat.amin(), flat.amax()
        torch._assert_async((high - low).isfinite(), "the range of a histogram is not finite")
    is_point = low == high
    low, high = low - is_point.to(working), high + is_point.to(working)
    inside = (flat >= low) & (flat <= high)
    places = ((flat - low) * bins / (high - low)).where(inside, 0).long().clamp(0, bins - 1)
    return places.new_zeros(bins).index_add_(0, places, inside.long()).to(x.dtype)


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The least of the commonest values, and its last place."""
    if not x.ndim:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    ascending, order = x.movedim(dim, -1).sort(stable=True)
    places = torch.arange(x.size(dim))
    starts = places.where(ascending != ascending.roll(1, -1), 0).cummax(-1).values
    last = (places - starts).argmax(-1, keepdim=True)
    values, indices = (each.gather(-1, last).movedim(-1, dim) for each in (ascending, order))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


DEFINITIONS: Definitions = {aten.histc.default: _histogram, aten.mode.default: _mode}
