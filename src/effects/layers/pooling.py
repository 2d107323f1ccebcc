"""Pooling over the last axes. A window's elements are taken one by one, in row-major order."""

from __future__ import annotations

from collections.abc import Sequence

from effects.graph import DType, Shape, Value, ops
from effects.layers.windows import (
    Slot,
    Windows,
    gathered,
    in_order,
    joined,
    sum_over_covering,
    trailing_coordinates,
)


def _pooled_shape(x: Value, axes: Sequence[Windows]) -> Shape:
    return (*x.shape[: -len(axes)], *(axis.count for axis in axes))


def _whole_shape(pooled: Value, axes: Sequence[Windows]) -> Shape:
    return (*pooled.shape[: -len(axes)], *(axis.length for axis in axes))


def _members(
    shape: Shape, axes: Sequence[Windows], slots: Sequence[Slot]
) -> tuple[list[Value], Value]:
    windows = trailing_coordinates(shape, len(axes))
    return joined([a.element(w, slot) for a, w, slot in zip(axes, windows, slots, strict=True)])


def _flat(positions: Sequence[Value], axes: Sequence[Windows]) -> Value:
    flat = positions[0]
    for position, axis in zip(positions[1:], axes[1:], strict=True):
        flat = flat * axis.length + position
    return flat


def max_pool(x: Value, axes: Sequence[Windows]) -> tuple[Value, Value]:
    """The first largest element, or the last NaN, and its int32 position in the pooled axes."""
    shape = _pooled_shape(x, axes)

    def compare(slots: Sequence[Slot], best: Value, where: Value) -> list[Value]:
        positions, present = _members(shape, axes, slots)
        element = gathered(x, shape, positions)
        wins = present & ((element > best) | ops.is_nan(element) | (where < 0))
        return [ops.select(wins, element, best), ops.select(wins, _flat(positions, axes), where)]

    start = ops.full(shape, -float("inf") if x.dtype.is_float else 0, x.dtype)
    best, where = in_order([a.size for a in axes], [start, ops.full(shape, -1, DType.I32)], compare)
    return best, where


def max_pool_gradient(gradient: Value, where: Value, axes: Sequence[Windows]) -> Value:
    shape = _whole_shape(gradient, axes)
    own = _flat(trailing_coordinates(shape, len(axes)), axes)

    def term(windows: Sequence[Value]) -> Value:
        chosen = ops.equal(gathered(where, shape, windows), own)
        return ops.select(chosen, gathered(gradient, shape, windows), 0)

    return sum_over_covering(shape, gradient.dtype, axes, term)


def sum_pool(x: Value, axes: Sequence[Windows]) -> Value:
    shape = _pooled_shape(x, axes)

    def add(slots: Sequence[Slot], total: Value) -> list[Value]:
        positions, present = _members(shape, axes, slots)
        return [total + ops.select(present, gathered(x, shape, positions), 0)]

    return in_order([axis.size for axis in axes], [ops.full(shape, 0, x.dtype)], add)[0]


def sum_pool_gradient(gradient: Value, axes: Sequence[Windows]) -> Value:
    shape = _whole_shape(gradient, axes)
    return sum_over_covering(shape, gradient.dtype, axes, lambda at: gathered(gradient, shape, at))
