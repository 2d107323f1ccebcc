"""Pooling over the last axes. A window's elements are taken one by one, in row-major order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from effects.graph import Shape, Value, ops
from effects.graph.primitives import Pointwise, identity
from effects.layers.windows import (
    Place,
    Sliding,
    Slot,
    Windows,
    gathered,
    in_order,
    joined,
    position_type,
    sum_over_covering,
    trailing_coordinates,
    unfolded,
)


def _pooled_shape(x: Value, axes: Sequence[Windows]) -> Shape:
    return (*x.shape[: -len(axes)], *(axis.count for axis in axes))


def _whole_shape(pooled: Value, axes: Sequence[Windows]) -> Shape:
    return (*pooled.shape[: -len(axes)], *(axis.length for axis in axes))


def _members(x: Value, axes: Sequence[Windows]) -> Callable[..., tuple[Value, Value, Value]]:
    """Given slots, gives of each window: that element, its position, and whether there is one."""
    shape = _pooled_shape(x, axes)
    windows = trailing_coordinates(shape, axes)
    sliding = [axis for axis in axes if isinstance(axis, Sliding)]
    taps = unfolded(x, sliding) if len(sliding) == len(axes) else None

    @functools.cache
    def place(axis: int, slot: Slot) -> Place:
        return axes[axis].element(windows[axis], slot)

    @functools.cache
    def member(*slots: Slot) -> tuple[Value, Value, Value]:
        positions, present = joined([place(axis, slot) for axis, slot in enumerate(slots)])
        fixed = [slot for slot in slots if isinstance(slot, int)]
        if taps is None or len(fixed) < len(slots):
            return gathered(x, shape, positions), _flat(positions, axes), present
        element = taps  # a view costs less than a gather
        for axis, slot in enumerate(fixed, -2 * len(axes)):
            element = ops.narrow(element, axis, slot, 1)
        return ops.reshape(element, shape), _flat(positions, axes), present

    return member


def _flat(positions: Sequence[Value], axes: Sequence[Windows]) -> Value:
    flat = positions[0]
    for position, axis in zip(positions[1:], axes[1:], strict=True):
        flat = flat * axis.length + position
    return flat


def max_pool(x: Value, axes: Sequence[Windows]) -> tuple[Value, Value]:
    """The first largest element, or the last NaN, and its position in the pooled axes."""
    shape = _pooled_shape(x, axes)

    member = _members(x, axes)
    extents, positions = [axis.size for axis in axes], position_type(axes)

    def larger(slots: Sequence[Slot], best: Value) -> Value:
        element, _, present = member(*slots)
        return ops.select(present & ((element > best) | ops.is_nan(element)), element, best)

    lowest = ops.full(shape, identity(Pointwise.MAXIMUM, x.dtype), x.dtype)
    best = in_order(extents, lowest, larger, positions)

    def earlier(slots: Sequence[Slot], where: Value) -> Value:
        element, position, present = member(*slots)
        wins = (ops.equal(element, best) & (where < 0)) | ops.is_nan(element)
        return ops.select(present & wins, position, where)

    return best, in_order(extents, ops.full(shape, -1, positions), earlier, positions)


def max_pool_gradient(gradient: Value, where: Value, axes: Sequence[Windows]) -> Value:
    shape = _whole_shape(gradient, axes)
    own = _flat(trailing_coordinates(shape, axes), axes)

    def term(windows: Sequence[Value]) -> Value:
        chosen = ops.equal(gathered(where, shape, windows), own)
        return ops.select(chosen, gathered(gradient, shape, windows), 0)

    return sum_over_covering(shape, gradient.dtype, axes, term)


def sum_pool(x: Value, axes: Sequence[Windows]) -> Value:
    shape = _pooled_shape(x, axes)
    member = _members(x, axes)

    def add(slots: Sequence[Slot], total: Value) -> Value:
        element, _, present = member(*slots)
        return total + ops.select(present, element, 0)

    return in_order(
        [axis.size for axis in axes], ops.full(shape, 0, x.dtype), add, position_type(axes)
    )


def sum_pool_gradient(gradient: Value, axes: Sequence[Windows]) -> Value:
    shape = _whole_shape(gradient, axes)
    return sum_over_covering(shape, gradient.dtype, axes, lambda at: gathered(gradient, shape, at))
