"""Affine grids, and sampling an image or a volume at a grid's points."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from effects.capture import Definitions
from interpreters.capture.rules.rule import NotSupported

aten = torch.ops.aten

_LINEAR, _NEAREST = 0, 1
_ZEROS, _BORDER, _REFLECTION = 0, 1, 2


def _wide(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise NotSupported(f"a grid and what it samples are floats, not {x.dtype}")
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _base_grid(extents: Sequence[int], corners: bool, dtype: torch.dtype) -> Tensor:
    """[points, axes + 1]: each point's coordinates from the last axis to the first, and then 1."""
    axes = [
        (2 * torch.arange(n) + 1 - n).to(dtype) / max(n - corners, 1) for n in map(int, extents)
    ]
    points = torch.meshgrid(*axes, indexing="ij")
    return torch.stack([*reversed(points), torch.ones_like(points[0])], -1).flatten(0, -2)


def _affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    wide = _wide(theta)
    base = _base_grid(size[2:], align_corners, wide.dtype)
    grid = (wide[:, None] * base[:, None]).sum(-1)
    return grid.view(size[0], *size[2:], len(size) - 2).to(theta.dtype)


class _Tap(NamedTuple):
    """One neighbour along one axis, for each of the grid's points."""

    position: Tensor
    weight: Tensor
    slope: Tensor
    """Of the weight, over the grid's coordinate."""


def _taps(given: Tensor, extent: int, mode: int, padding: int, corners: bool) -> list[_Tap]:
    span = extent - corners
    place = (given + 1) / 2 * span if corners else ((given + 1) * span - 1) / 2
    slope = torch.full_like(place, span / 2)
    if padding == _REFLECTION and span:
        start = 0 if corners else -0.5
        distance = (place - start).abs()
        rest, is_flipped = distance.fmod(span), (distance / span).floor().fmod(2) == 1
        slope = slope.where((place < start) == is_flipped, -slope)
        place = (span - rest).where(is_flipped, rest) + start
    if padding != _ZEROS:
        slope = slope.where((place > 0) & (place < extent - 1), 0)
        place = place.clamp(0, extent - 1)
    if mode == _NEAREST:
        return [_Tap(place.round(), torch.ones_like(place), torch.zeros_like(place))]
    low = place.floor()
    return [_Tap(low, low + 1 - place, -slope), _Tap(low + 1, place - low, slope)]


def _corners(
    x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool
) -> Iterator[tuple[Tensor, Tensor, Sequence[_Tap]]]:
    """Each one's position among a channel's elements, whether it is inside, and its taps."""
    if mode not in (_LINEAR, _NEAREST):
        raise NotSupported("its mode `bicubic` is not supported")
    extents = x.shape[2:]
    if grid.ndim != x.ndim or grid.size(-1) != len(extents) or len(grid) != len(x):
        raise RuntimeError(f"cannot sample {list(x.shape)} at a grid of {list(grid.shape)}")
    coordinates = reversed(_wide(grid).flatten(1, -2)[:, None].unbind(-1))
    axes = [_taps(*pair, mode, padding, corners) for pair in zip(coordinates, extents, strict=True)]
    for taps in itertools.product(*axes):
        pairs = list(zip((tap.position for tap in taps), extents, strict=True))
        inside = functools.reduce(operator.and_, ((at >= 0) & (at < n) for at, n in pairs))
        flat = torch.zeros_like(inside, dtype=torch.int64)
        for at, extent in pairs:
            flat = flat * extent + at.where(inside, 0).long()
        yield flat.expand(-1, x.size(1), -1), inside, taps


def _sampled(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    elements = _wide(x).flatten(2)
    terms = (
        (elements.gather(2, at) * math.prod(tap.weight for tap in taps)).where(inside, 0)
        for at, inside, taps in _corners(x, grid, mode, padding, align_corners)
    )
    return functools.reduce(torch.add, terms).view(*x.shape[:2], *grid.shape[1:-1]).to(x.dtype)


def _sampled_backward(
    gradient: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool, _: object
) -> tuple[Tensor, Tensor]:
    elements, gradient = _wide(x).flatten(2), _wide(gradient).flatten(2)
    of_elements, of_grid = torch.zeros_like(elements), []
    for at, inside, taps in _corners(x, grid, mode, padding, corners):
        weights = [tap.weight for tap in taps]
        of_elements = of_elements.scatter_add(
            2, at, (gradient * math.prod(weights)).where(inside, 0)
        )
        pull = (gradient * elements.gather(2, at)).sum(1, keepdim=True)
        slopes = [
            (pull * math.prod([*weights[:n], tap.slope, *weights[n + 1 :]])).where(inside, 0)
            for n, tap in enumerate(taps)
        ]
        of_grid.append(torch.stack(slopes[::-1], -1))
    total = functools.reduce(torch.add, of_grid)
    return of_elements.view(x.shape).to(x.dtype), total.view(grid.shape).to(grid.dtype)


DEFINITIONS: Definitions = {
    aten.affine_grid_generator.default: _affine_grid,
    aten.grid_sampler_2d.default: _sampled,
    aten.grid_sampler_3d.default: _sampled,
    aten.grid_sampler_2d_backward.default: _sampled_backward,
    aten.grid_sampler_3d_backward.default: _sampled_backward,
}
