"""The noise that drives paths: Sobol points, made into Brownian motions by a bridge."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import DType, Shape, Value, ops
from effects.numerics.philox import Key, normal_from_bits, random_bits
from effects.numerics.sobol import sobol_bits

LONGEST_BRIDGE = 64
"""A longer path is bridged in two levels, or the product would cost more than the path."""


def sobol_points(dimension_count: int, paths: int) -> Value:
    """The bits of the first `paths` points, as [dimensions, paths]. They serve every step."""
    shape = (dimension_count, paths)
    index, dimension = ops.coordinate(shape, 1).astype(DType.U32), ops.coordinate(shape, 0)
    index_bits = max(1, (paths - 1).bit_length())
    return ops.broadcast(sobol_bits(index, dimension, dimension_count, index_bits), shape)


def bridge_weights(time_steps: int) -> NDArray[np.float64]:
    """The orthogonal matrix from normals in order of importance to increments in order of time.

    The first normal fixes the end of the path, and each later one the middle of a stretch.
    """
    weights = np.zeros((time_steps, time_steps))
    weights[:, 0] = 1 / math.sqrt(time_steps)
    stretches = [(0, time_steps)] * (time_steps > 1)
    for column in range(1, time_steps):
        start, end = stretches.pop(0)
        middle = (start + end) // 2
        before, after = middle - start, end - middle
        weights[start:middle, column] = math.sqrt(after / (before * (end - start)))
        weights[middle:end, column] = -math.sqrt(before / (after * (end - start)))
        stretches += [(a, b) for a, b in ((start, middle), (middle, end)) if b - a > 1]
    return weights


def bridged(normals: Value) -> Value:
    """[contracts, time_steps, paths] normals, from the order of importance to that of time."""
    contracts, time_steps, paths = normals.shape
    fine = max(n for n in range(1, math.isqrt(time_steps) + 1) if time_steps % n == 0)
    if time_steps <= LONGEST_BRIDGE or fine == 1:
        return ops.matmul(ops.table(bridge_weights(time_steps), DType.F32), normals)
    coarse = time_steps // fine
    stretches = bridged(ops.narrow(normals, 1, 0, coarse))
    levels = ops.concatenate([stretches, ops.narrow(normals, 1, coarse, time_steps - coarse)], 1)
    within = bridged(ops.reshape(levels, (contracts, fine, coarse * paths)))
    in_order = ops.move_axis(ops.reshape(within, (contracts, fine, coarse, paths)), 1, 2)
    return ops.reshape(in_order, normals.shape)


@final
@frozen
class Layout:
    """Sobol's best dimensions go to the singles, then to the motions' ends in turn."""

    singles: int
    motions: int
    time_steps: int

    @property
    def dimensions(self) -> int:
        return self.singles + self.motions * self.time_steps


@final
@frozen(eq=False)
class Noise:
    """Independent standard normals, one for each of [contracts, paths]."""

    singles: tuple[Value, ...]
    increments: tuple[Value, ...]
    """Normalised, for each Brownian motion, as [contracts, time_steps, paths]."""

    @staticmethod
    def of(layout: Layout, normals: Callable[[int, int, int], Value]) -> Noise:
        """`normals(start, length, stride)` gives those dimensions as [contracts, length, paths]."""
        singles = (ops.unstack(normals(index, 1, 1), 1)[0] for index in range(layout.singles))
        increments = (
            bridged(normals(layout.singles + motion, layout.time_steps, layout.motions))
            for motion in range(layout.motions)
        )
        return Noise(tuple(singles), tuple(increments))

    @property
    def shape(self) -> Shape:
        return self.singles[0].shape

    @property
    def dtype(self) -> DType:
        return self.singles[0].dtype

    def astype(self, dtype: DType) -> Noise:
        """The same paths. Rounding the normals adds no bias, so they are not drawn again."""
        parts = self.singles, self.increments
        return Noise(*(tuple(each.astype(dtype) for each in part) for part in parts))

    def increment(self, motion: int, step: Value) -> Value:
        return at_step(self.increments[motion], step)


def at_step(every: Value, step: Value) -> Value:
    """[contracts, paths] of [contracts, time_steps, paths], at a loop's `step`."""
    contract, path = (ops.coordinate(every.shape[::2], axis) for axis in (0, 1))
    return ops.gather(every, contract, step, path)


def shifted_noise(layout: Layout, points: Value, key: Key, contracts: int) -> Noise:
    """From `sobol_points`, with a digital shift for each contract."""
    shifts = random_bits(key, (contracts, layout.dimensions))

    def normals(start: int, length: int, stride: int) -> Value:
        own_points = ops.narrow(points, 0, start, length, stride)
        own_shifts = ops.unsqueeze(ops.narrow(shifts, 1, start, length, stride), 2)
        return normal_from_bits(own_points ^ own_shifts)

    return Noise.of(layout, normals)
