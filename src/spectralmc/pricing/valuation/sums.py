"""Sums on the host, in a fixed order. NumPy's `sum` and `dot` choose theirs by the machine."""

from __future__ import annotations

import math

import numpy as np

from spectralmc.tables.table import Column


def total(terms: Column) -> float:
    """From left to right."""
    return float(np.add.accumulate(terms)[-1]) if len(terms) else 0.0


def median(terms: Column) -> float:
    """The upper one of an even count."""
    return float(np.sort(terms)[len(terms) // 2])


def root_mean_square(terms: Column) -> float:
    """Of those that are numbers, whatever their order. It is 0 of none."""
    squares = np.sort(np.square(terms[~np.isnan(terms)]))
    return math.sqrt(total(squares) / max(len(squares), 1))
