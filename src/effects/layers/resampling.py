"""Resampling one axis by fixed taps: resizing, and padding by reflection or replication.

Positions and weights are worked out on the host with + - * / and floor, which are the same
everywhere, and in the precision that PyTorch uses, since a position can turn on the last bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.layers.windows import Slot, in_order

_CUBIC_SHARPNESS = -0.75


@final
@frozen(eq=False)
class Taps:
    """Result `i` is the sum over t ascending of `weights[t, i] * x[positions[t, i]]`."""

    length: int
    positions: NDArray[Any]
    """A negative position is no tap."""
    weights: NDArray[Any] | None = None
    """None if all are 1."""

    def transposed(self) -> Taps:
        """The taps of the gradient, in ascending order of the result that each came from."""
        results, taps = np.nonzero(self.positions.T >= 0)
        order = np.argsort(self.positions[taps, results], kind="stable")
        results, taps = results[order], taps[order]
        sources = self.positions[taps, results]
        slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
        positions = np.full((slots.max(initial=0) + 1, self.length), -1)
        positions[slots, sources] = results
        if self.weights is None:
            return Taps(self.positions.shape[1], positions)
        weights = np.zeros(positions.shape, self.weights.dtype)
        weights[slots, sources] = self.weights[taps, results]
        return Taps(self.positions.shape[1], positions, weights)


def resample(x: Value, axis: int, taps: Taps) -> Value:
    axis %= len(x.shape)
    count, extent = taps.positions.shape
    positions = ops.table(taps.positions, DType.I32)
    if count == 1 and taps.weights is None and (taps.positions >= 0).all():
        return ops.take(x, ops.reshape(positions, (extent,)), axis)
    shape = (*x.shape[:axis], extent, *x.shape[axis + 1 :])
    coordinates = [ops.coordinate(shape, each) for each in range(len(shape))]

    def add(slots: Sequence[Slot], total: Value) -> Value:
        (slot,) = slots
        tap = slot if isinstance(slot, Value) else ops.constant(slot, DType.I32)
        position = ops.gather(positions, tap, coordinates[axis])
        term = ops.gather(x, *coordinates[:axis], position, *coordinates[axis + 1 :])
        if taps.weights is not None:
            term = term * ops.gather(ops.table(taps.weights, x.dtype), tap, coordinates[axis])
        return total + (ops.select(position < 0, 0, term) if taps.positions.min() < 0 else term)

    return in_order([count], ops.full(shape, 0, x.dtype), add)


def reflecting(length: int, before: int, after: int) -> Taps:
    distance = np.abs(np.arange(-before, length + after))
    return Taps(length, np.minimum(distance, 2 * (length - 1) - distance)[None])


def replicating(length: int, before: int, after: int) -> Taps:
    return Taps(length, np.clip(np.arange(-before, length + after), 0, length - 1)[None])


@final
@frozen
class Resize:
    """From `length` elements to `count`. `factor` is the user's, if it was not a size they gave."""

    length: int
    count: int
    factor: float | None
    dtype: DType
    align_corners: bool = False

    def nearest(self, *, centred: bool) -> Taps:
        results = np.arange(self.count)
        if not centred and self.count in (self.length, 2 * self.length):
            return Taps(self.length, results[None] * self.length // self.count)
        sources = (results.astype(np.float32) + 0.5 * centred) * self._step(np.float32)
        return Taps(self.length, self._inside(np.floor(sources))[None])

    def linear(self) -> Taps:
        if self.count == self.length:
            return Taps(self.length, np.arange(self.count)[None])
        sources = np.maximum(self._sources(), 0)
        left = np.minimum(np.floor(sources), self.length - 1)
        share = np.minimum(sources - left, 1)
        positions = self._inside(np.stack([left, left + 1]))
        return Taps(self.length, positions, np.stack([1 - share, share]))

    def cubic(self) -> Taps:
        """Keys's convolution kernel."""
        left = np.floor(self._sources())
        offsets = np.arange(-1, 3, dtype=left.dtype)[:, None]
        gap, a = np.abs(self._sources() - left - offsets), _CUBIC_SHARPNESS
        near = ((a + 2) * gap - (a + 3)) * gap * gap + 1
        far = ((a * gap - 5 * a) * gap + 8 * a) * gap - 4 * a
        return Taps(self.length, self._inside(left + offsets), np.where(gap <= 1, near, far))

    def _step(self, real: type[np.floating[Any]]) -> np.floating[Any]:
        if self.align_corners:
            return real(self.length - 1) / real(self.count - 1) if self.count > 1 else real(0)
        return real(1 / self.factor) if self.factor else real(self.length) / real(self.count)

    def _sources(self) -> NDArray[Any]:
        results, step = (
            np.arange(self.count, dtype=self.dtype.numpy),
            self._step(self.dtype.numpy.type),
        )
        return np.asarray(results * step if self.align_corners else (results + 0.5) * step - 0.5)

    def _inside(self, positions: NDArray[Any]) -> NDArray[np.int64]:
        return np.clip(positions.astype(np.int64), 0, self.length - 1)
