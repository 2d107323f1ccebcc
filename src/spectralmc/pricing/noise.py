"""Quasi-random noise: Sobol points, digitally shifted for each contract, and a Brownian bridge."""

from __future__ import annotations

import math
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.numerics.philox import Key, normal_from_bits, random_bits
from effects.numerics.sobol import sobol_bits
from spectralmc.pricing.models.interface import Model


def dimensions(model: Model, time_steps: int) -> int:
    return model.singles + model.motions * time_steps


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


@final
@frozen
class SobolNoise:
    """Normals of the shape [contracts, paths]."""

    singles: tuple[Value, ...]
    increments: tuple[Value, ...]
    """For each motion, [contracts, time_steps, paths]."""

    @staticmethod
    def of(model: Model, time_steps: int, points: Value, key: Key, contracts: int) -> SobolNoise:
        """Sobol's best dimensions go to the singles, then to the motions' ends in turn."""
        count, paths = points.shape
        shifts = random_bits(key, (contracts, count))

        def normals(start: int, length: int, step: int = 1) -> Value:
            own_points = ops.narrow(points, 0, start, length, step)
            own_shifts = ops.unsqueeze(ops.narrow(shifts, 1, start, length, step), 2)
            return normal_from_bits(own_points ^ own_shifts)

        def bridged(motion: int) -> Value:
            ordered = normals(model.singles + motion, time_steps, model.motions)
            bridge = ops.table(bridge_weights(time_steps), DType.F32)
            return ops.matmul(bridge, ordered)

        singles = (ops.reshape(normals(i, 1), (contracts, paths)) for i in range(model.singles))
        return SobolNoise(tuple(singles), tuple(map(bridged, range(model.motions))))

    def single(self, index: int) -> Value:
        return self.singles[index]

    def increment(self, motion: int, step: Value) -> Value:
        every = self.increments[motion]
        contract, path = (ops.coordinate(every.shape[::2], axis) for axis in (0, 1))
        return ops.gather(every, contract, step, path)
