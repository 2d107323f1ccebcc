"""Binary search."""

from __future__ import annotations

from effects.graph import Value, ops
from effects.layers.windows import gathered


def search_sorted(ascending: Value, wanted: Value, *, after_equals: bool) -> Value:
    """The positions at which `wanted` would go into the last axis of `ascending`.

    If `ascending` has leading axes, `wanted` has the same ones. NaN goes at the end.
    """
    length = ascending.shape[-1]

    def halve(_: Value, low: Value, high: Value) -> list[Value]:
        middle = low + ((high - low) >> 1)
        element = gathered(ascending, wanted.shape, [middle])
        goes_before = (element > wanted if after_equals else element >= wanted) | (low >= high)
        return [ops.select(goes_before, low, middle + 1), ops.select(goes_before, middle, high)]

    ends = [ops.full(wanted.shape, end, ops.index_type(length)) for end in (0, length)]
    return ops.loop(length.bit_length(), ends, halve)[0]


def search_between(ascending: Value, wanted: Value, first: Value, end: Value) -> Value:
    """The first position in `[first, end)` whose element is above `wanted`, or else `end`.

    `ascending` has one axis, and need be in order only there. A short stretch ends the loop early.
    """

    def halve(_: Value, low: Value, high: Value) -> list[Value]:
        middle = low + ((high - low) >> 1)
        above = ops.gather(ascending, middle) > wanted
        return [ops.select(above, low, middle + 1), ops.select(above, middle, high)]

    ends = [ops.broadcast(each, wanted.shape) for each in (first, end)]
    limit = ascending.shape[0].bit_length()
    return ops.loop(limit, ends, halve, condition=lambda _, low, high: low < high)[0]
