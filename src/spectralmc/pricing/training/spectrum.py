"""The empirical characteristic function of standardised returns, by way of a histogram.

Integer counts do not depend on the order of the paths. The histogram wraps round with the period
of the lowest frequency, so no return is cut off, however far out it lies.
"""

from __future__ import annotations

import math

from effects.graph import DType, Value, ops
from effects.graph.primitives import Pointwise
from effects.numerics.functions import sincos_pi

PERIOD = 44.0
BINS = 1024
FREQUENCIES = {"price": 64, "delta": 192}
"""For each loss."""


def frequencies(count: int) -> Value:
    """Zero is left out, where every characteristic function is 1."""
    return (ops.iota(count) + 1).astype(DType.F32) * (2 * math.pi / PERIOD)


def fourier_matrix(paths: int, count: int) -> Value:
    """[bins, 2 frequencies]: from counts to real parts, then imaginary parts."""
    harmonics = ops.iota(count) + 1
    phases = (ops.unsqueeze(ops.iota(BINS), 1) * harmonics) & (BINS - 1)
    sine, cosine = sincos_pi(phases.astype(DType.F32) * (2 / BINS))
    # Rounding to a bin multiplies the function by a sinc, which this undoes.
    width = harmonics.astype(DType.F32) * (1 / BINS)
    factor = width * (math.pi / paths) / sincos_pi(width)[0]
    return ops.concatenate([cosine * factor, sine * factor], 1)


def empirical_spectrum(standardised: Value, fourier: Value) -> tuple[Value, Value]:
    """The real and imaginary [contracts, frequencies] of [contracts, paths] returns."""
    contracts, paths = standardised.shape
    bins = ops.round_even(standardised * (BINS / PERIOD)).astype(DType.I32) & (BINS - 1)
    empty = ops.full((contracts, BINS, 1), 0, DType.I32)
    counts = ops.scatter(empty, bins, ops.full((contracts, paths, 1), 1, DType.I32), Pointwise.ADD)
    both = ops.matmul(ops.reshape(counts, (contracts, BINS)).astype(DType.F32), fourier)
    # A return that is not finite would pass for a count in some bin. This makes its row NaN.
    both = both + ops.reduce_sum(standardised * 0.0, 1, keepdims=True)
    count = fourier.shape[1] // 2
    return ops.narrow(both, 1, 0, count), ops.narrow(both, 1, count, count)
