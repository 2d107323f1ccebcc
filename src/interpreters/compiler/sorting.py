"""A stable merge sort in which every element finds its own source, so that any target runs it."""

from __future__ import annotations

from effects.graph import Value, ops


def merge_sort(keys: Value) -> Value:
    """The positions that sort the last axis."""
    order = ops.broadcast(ops.coordinate(keys.shape, -1), keys.shape)
    width = 1
    while width < keys.shape[-1]:
        source = _merged_positions(keys, width)
        keys, order = ops.take_along(keys, source, -1), ops.take_along(order, source, -1)
        width *= 2
    return order


def _merged_positions(keys: Value, width: int) -> Value:
    """Where each element comes from when neighbouring sorted runs of `width` merge."""
    length = keys.shape[-1]
    position = ops.broadcast(ops.coordinate(keys.shape, -1), keys.shape)
    start = position & -(2 * width)
    middle, end = ops.minimum(start + width, length), ops.minimum(start + 2 * width, length)
    # If the left run has been used up to `left`, the right has been used up to `mirror - left`.
    mirror = position + middle

    def in_order(left: Value, right: Value) -> Value:
        return ops.take_along(keys, left, -1) <= ops.take_along(keys, right, -1)

    def halve(step: Value, low: Value, high: Value) -> list[Value]:
        probe = (low + high) >> 1
        used = in_order(probe, mirror - probe - 1)
        return [ops.select(used, probe + 1, low), ops.select(used, high, probe)]

    bounds = [ops.maximum(start, mirror - end), ops.minimum(position, middle)]
    left, _ = ops.loop(width.bit_length(), bounds, halve, condition=lambda _, low, high: low < high)
    right = mirror - left
    return ops.select((right >= end) | ((left < middle) & in_order(left, right)), left, right)
