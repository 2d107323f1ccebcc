"""Distances between points, cross products, and limits on lengths."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from effects.capture import Definitions

aten = torch.ops.aten

_RENORM_MARGIN = 1e-7
"""PyTorch adds this to each norm."""


def _gaps(left: Tensor, right: Tensor) -> Tensor:
    return left.unsqueeze(-2) - right.unsqueeze(-3)


def _distances(left: Tensor, right: Tensor, p: float, _compute_mode: int | None = None) -> Tensor:
    """Always from the differences, which do not cancel as the squares of a product do."""
    if p < 0 or left.size(-1) != right.size(-1):
        raise RuntimeError(
            f"cdist cannot compare {list(left.shape)} with {list(right.shape)} by {p}"
        )
    gaps = _gaps(left, right)
    norms: Tensor = torch.linalg.vector_norm(gaps, p, -1) if left.size(-1) else gaps.sum(-1)
    return norms


def _distances_backward(
    gradient: Tensor, left: Tensor, right: Tensor, p: float, distances: Tensor
) -> Tensor:
    gaps, distances = _gaps(left, right), distances.unsqueeze(-1)
    if p == 0:
        slopes = torch.zeros_like(gaps)
    elif p == math.inf:
        slopes = gaps.sign() * (gaps.abs() == distances)
    else:
        slopes = (gaps.sign() * (gaps.abs() / distances) ** (p - 1)).where(gaps != 0, 0)
    return (gradient.unsqueeze(-1) * slopes).sum(-2)


def _pairs(count: int) -> tuple[Tensor, Tensor]:
    """For a square of that side: where it is above its diagonal, and each such place's number."""
    rows, columns = torch.arange(count)[:, None], torch.arange(count)
    return rows < columns, rows * (2 * count - rows - 3) // 2 + columns - 1


def _own_distances(x: Tensor, p: float = 2) -> Tensor:
    (is_pair, numbers), count = _pairs(len(x)), math.comb(len(x), 2)
    places = numbers.where(is_pair, count).flatten()
    return x.new_zeros(count + 1).scatter(0, places, _distances(x, x, p).flatten())[:count]


def _own_distances_backward(gradient: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    if not len(distances):
        return torch.zeros_like(x)
    is_pair, numbers = _pairs(len(x))
    halves = (each[numbers.where(is_pair, 0)].where(is_pair, 0) for each in (gradient, distances))
    gradient, distances = (half + half.T for half in halves)
    return _distances_backward(gradient, x, x, p, distances)


def _cross(left: Tensor, right: Tensor, *, dim: int = -1) -> Tensor:
    if left.ndim != right.ndim or left.size(dim) != 3 or right.size(dim) != 3:
        raise RuntimeError(f"cross takes 3-vectors, not {list(left.shape)} and {list(right.shape)}")
    return left.roll(-1, dim) * right.roll(1, dim) - left.roll(1, dim) * right.roll(-1, dim)


def _renorm(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    if x.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(f"renorm cannot hold the {p}-norms of {list(x.shape)} to {maxnorm}")
    others = [axis for axis in range(x.ndim) if axis != dim % x.ndim]
    norms: Tensor = torch.linalg.vector_norm(x, p, others, keepdim=True)
    return x * (maxnorm / (norms + _RENORM_MARGIN)).where(norms > maxnorm, 1)


DEFINITIONS: Definitions = {
    aten.linalg_cross.default: _cross,
    aten.renorm.default: _renorm,
    aten.renorm_.default: lambda x, *limit: x.copy_(_renorm(x, *limit)),
    aten._pdist_forward.default: _own_distances,
    aten._pdist_backward.default: _own_distances_backward,
    aten._cdist_forward.default: _distances,
    aten._euclidean_dist.default: lambda left, right: _distances(left, right, 2),
    aten._cdist_backward.default: _distances_backward,
}
