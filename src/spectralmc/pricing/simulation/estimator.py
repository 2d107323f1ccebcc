"""From the means over independently scrambled sequences to an estimate and its standard error.

Sobol points are not independent, so only the spread between whole sequences tells the error.
Everything here is elementwise, in a fixed order.
"""

from __future__ import annotations

import functools
import operator

import numpy as np
from numpy.typing import NDArray

from spectralmc.tables.table import Column

SEQUENCES = 32
STUDENT = 2.0395 / 1.96
"""With this factor, 1.96 standard errors span Student's 95% interval for 31 degrees of freedom."""
RIDGE = 1e-5
"""A control that varies less than this may be all rounding, and is faded out."""
ROUNDING = 1e-6
"""Paths are binary32, so no estimate is better than this share of itself."""


def estimate(means: NDArray[np.float64]) -> tuple[Column, Column]:
    """`means` is [contracts, sequences, 3]: the payoff, then two controls whose true mean is 0."""
    payoff, first, second = means.T
    # Squares of a very far strike's payoff would underflow.
    unit = np.maximum(payoff.max(0), 1e-300)
    adjusted = _controlled(payoff / unit, first, second)
    mean = _total(adjusted) / SEQUENCES
    variance = _total((adjusted - mean) * (adjusted - mean)) / (SEQUENCES * (SEQUENCES - 1))
    error = np.sqrt(STUDENT * STUDENT * variance + (ROUNDING * mean) * (ROUNDING * mean))
    return np.maximum(mean, 0.0) * unit, error * unit


def _controlled(
    payoff: NDArray[np.float64], first: NDArray[np.float64], second: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each sequence takes its coefficients from a regression on the others, which adds no bias."""

    def product(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.float64]:
        terms = (left - _total(left) / SEQUENCES) * (right - _total(right) / SEQUENCES)
        return _total(terms) - terms * (SEQUENCES / (SEQUENCES - 1))

    # The relative part keeps two controls that move as one from a singular system.
    first_square, second_square = (
        product(each, each) * 1.001 + SEQUENCES * RIDGE * RIDGE for each in (first, second)
    )
    both, on_first, on_second = (
        product(*pair) for pair in ((first, second), (first, payoff), (second, payoff))
    )
    explained: NDArray[np.float64] = first * (
        second_square * on_first - both * on_second
    ) + second * (first_square * on_second - both * on_first)
    determinant: NDArray[np.float64] = first_square * second_square - both * both
    return payoff - explained / determinant


def _total(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return functools.reduce(operator.add, rows)
