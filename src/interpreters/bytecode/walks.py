"""An index as a walk through memory: nested extents and strides, over a row-major run of points."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from effects.graph import DType
from interpreters.compiler import kernel as k
from interpreters.compiler.axes import refined
from interpreters.compiler.index import Axis, Index


class Walk(NamedTuple):
    offset: int
    levels: tuple[tuple[int, int], ...]
    """Each is an extent and a stride, the innermost first. There is at least one."""

    @property
    def moves(self) -> bool:
        return any(stride for _, stride in self.levels)

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.offset, len(self.levels), *(n for level in self.levels for n in level)


@functools.lru_cache(maxsize=4096)
def straightened(index: Index, axes: tuple[Axis, ...]) -> tuple[Index, tuple[Axis, ...]]:
    """The same index on axes that are split where it divides them. The points keep their order."""
    if index.is_linear:
        return index, axes
    position = k.Instruction(k.Position(index), (), DType.I64)
    split = refined(k.Kernel(axes, k.Independent(), (), (position,), ()))
    return split.indices()[0], split.axes


def linear_part(index: Index, axes: Sequence[Axis]) -> Walk:
    """The offset, and the terms that are plain axes."""
    strides = dict(index.terms)
    levels: list[tuple[int, int]] = []
    for axis in reversed(axes):
        stride = strides.get(axis, 0)
        if levels and levels[-1][0] * levels[-1][1] == stride:
            levels[-1] = levels[-1][0] * axis.extent, levels[-1][1]
        elif axis.extent > 1:
            levels.append((axis.extent, stride))
    return Walk(index.offset, tuple(levels) or ((1, 0),))


def reading_cost(loads: Sequence[k.Load], axes: tuple[Axis, ...]) -> float:
    """Roughly, the cycles that `loads` take for each point, if the points come in this order."""
    innermost = (linear_part(*straightened(load.index, axes)).levels[0] for load in loads)
    return sum((0.2 if stride in (0, 1) else 2) + 8 / extent for extent, stride in innermost)
