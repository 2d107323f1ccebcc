"""Windows over the last axes of a tensor: what each covers, and which cover each element.

Knowing both directions makes every gradient a gather, with no scatter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, final

from attrs import astuple, frozen

from effects.graph import DType, Shape, Value, ops
from effects.graph.operations import Geometry
from effects.graph.types import row_major_strides

_UNROLLED = 27

Slot: TypeAlias = int | Value
Place: TypeAlias = tuple[Value, Value]
"""A position, and whether there is one."""


class Windows(Protocol):
    """`count` windows along one axis of `length` elements."""

    @property
    def length(self) -> int: ...

    @property
    def count(self) -> int: ...

    @property
    def size(self) -> int:
        """The most elements in one window."""

    @property
    def overlap(self) -> int:
        """The most slots that `covering` needs."""

    def element(self, window: Value, slot: Slot) -> Place: ...

    def covering(self, element: Value, slot: Slot) -> Place: ...


@final
@frozen
class Sliding:
    """Tap `k` of window `p` is element `p * stride + k * dilation - padding`."""

    length: int
    count: int
    size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def overlap(self) -> int:
        return -(-self.size // self.stride) if self.dilation == 1 else self.size

    def element(self, window: Value, slot: Slot) -> Place:
        position = window * self.stride + (slot * self.dilation - self.padding)
        return position, (position >= 0) & (position < self.length)

    def covering(self, element: Value, slot: Slot) -> Place:
        """In ascending order of the tap."""
        shifted = element + self.padding
        if self.dilation == 1:
            window = shifted / self.stride - slot
            touches = shifted - window * self.stride < self.size
        else:
            start = shifted - slot * self.dilation
            window = start / self.stride
            touches = ops.equal(window * self.stride, start)
        return window, touches & (window >= 0) & (window < self.count)

    def tap(self, window: Value, element: Value) -> Value:
        return (element + self.padding - window * self.stride) / self.dilation


def sliding_axes(geometry: Geometry) -> list[Sliding]:
    return [Sliding(*axis) for axis in zip(*astuple(geometry)[:-1], strict=True)]


@final
@frozen
class Adaptive:
    """Window `p` covers the elements that overlap the `p`th of `count` equal parts of the axis."""

    length: int
    count: int

    @property
    def size(self) -> int:
        starts = (window * self.length for window in range(self.count))
        return max(
            -(-(start + self.length) // self.count) - start // self.count for start in starts
        )

    @property
    def overlap(self) -> int:
        return Adaptive(self.count, self.length).size

    def bounds(self, window: Value) -> tuple[Value, Value]:
        wide = DType.I32 if self.length * (self.count + 1) < 1 << 30 else DType.I64
        start = window.astype(wide) * self.length
        end = start + (self.length + self.count - 1)
        return (start / self.count).astype(window.dtype), (end / self.count).astype(window.dtype)

    def element(self, window: Value, slot: Slot) -> Place:
        start, end = self.bounds(window)
        return start + slot, start + slot < end

    def covering(self, element: Value, slot: Slot) -> Place:
        return Adaptive(self.count, self.length).element(element, slot)


def unfolded(x: Value, axes: Sequence[Sliding]) -> Value:
    """[..., *lengths] as [..., *sizes, *counts]: a view of `x` padded with zeros."""
    leading = len(x.shape) - len(axes)
    reaches = [(a.count - 1) * a.stride + (a.size - 1) * a.dilation + 1 for a in axes]
    widths = [
        (axis.padding, max(reach - axis.padding - axis.length, 0))
        for axis, reach in zip(axes, reaches, strict=True)
    ]
    padded = ops.pad(x, [(0, 0)] * leading + widths)
    strides = row_major_strides(padded.shape)
    steps = list(zip(axes, strides[leading:], strict=True))
    return ops.view(
        padded,
        (*x.shape[:leading], *(axis.size for axis in axes), *(axis.count for axis in axes)),
        (
            *strides[:leading],
            *(a.dilation * s for a, s in steps),
            *(a.stride * s for a, s in steps),
        ),
    )


def folded(taps: Value, axes: Sequence[Sliding]) -> Value:
    """The transpose of `unfolded`: each element is the sum of the taps on it."""
    shape = (*taps.shape[: -2 * len(axes)], *(axis.length for axis in axes))
    elements = trailing_coordinates(shape, axes)

    def term(windows: Sequence[Value]) -> Value:
        which = [a.tap(w, e) for a, w, e in zip(axes, windows, elements, strict=True)]
        return gathered(taps, shape, [*which, *windows])

    return sum_over_covering(shape, taps.dtype, axes, term)


def position_type(axes: Sequence[Windows]) -> DType:
    """It holds a position in all of the axes together, with room for their padding."""
    return ops.index_type(2 * math.prod(max(axis.length, axis.count) for axis in axes))


def trailing_coordinates(shape: Shape, axes: Sequence[Windows]) -> list[Value]:
    return [ops.coordinate(shape, axis, position_type(axes)) for axis in range(-len(axes), 0)]


def gathered(source: Value, shape: Shape, positions: Sequence[Value]) -> Value:
    """`source[..., *positions]`, where the leading axes are those of `shape`."""
    leading = [ops.coordinate(shape, axis) for axis in range(len(source.shape) - len(positions))]
    return ops.gather(source, *leading, *positions)


def in_order(
    extents: Sequence[int],
    start: Value,
    body: Callable[[Sequence[Slot], Value], Value],
    slot_type: DType = DType.I32,
) -> Value:
    """Apply `body(slots, carried)` for every tuple of slots, in row-major order."""
    if math.prod(extents) <= _UNROLLED:
        for slots in itertools.product(*map(range, extents)):
            start = body(slots, start)
        return start
    divisors = list(zip(row_major_strides(tuple(extents)), extents, strict=True))

    def step(number: Value, carried: Value) -> list[Value]:
        number = number.astype(slot_type)
        return [body([ops.remainder(number / unit, extent) for unit, extent in divisors], carried)]

    return ops.loop(math.prod(extents), [start], step)[0]


def joined(places: Sequence[Place]) -> tuple[list[Value], Value]:
    present = places[0][1]
    for _, also in places[1:]:
        present = present & also
    return [position for position, _ in places], present


def sum_over_covering(
    shape: Shape, dtype: DType, axes: Sequence[Windows], term: Callable[[Sequence[Value]], Value]
) -> Value:
    """For each element, the sum from +0 of `term(window)` over the windows that cover it."""
    elements = trailing_coordinates(shape, axes)

    def add(slots: Sequence[Slot], total: Value) -> Value:
        windows, present = joined(
            [a.covering(e, s) for a, e, s in zip(axes, elements, slots, strict=True)]
        )
        return total + ops.select(present, term(windows), 0)

    return in_order(
        [axis.overlap for axis in axes], ops.full(shape, 0, dtype), add, position_type(axes)
    )
