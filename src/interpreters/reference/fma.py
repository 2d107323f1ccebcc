"""An exact fused multiply-add, which NumPy lacks. Going through binary64 would round twice."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]


def fma(left: Floats, right: Floats, addend: Floats) -> Floats:
    shape = np.broadcast_shapes(left.shape, right.shape, addend.shape)
    exact = _fma32 if left.dtype == np.float32 else _fma64
    return exact(*np.atleast_1d(left, right, addend)).reshape(shape)


def _two_sum(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    total = left + right
    part = total - left
    return total, (left - (total - part)) + (right - part)


def _sum_rounded_to_odd(left: Floats, right: Floats) -> Floats:
    """The last bit records inexactness, so that a later, coarser rounding is still right."""
    total, error = _two_sum(left, right)
    moves = (total.view(np.uint64) & 1 == 0) & (error != 0) & np.isfinite(total)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total)


def _fma32(left: Floats, right: Floats, addend: Floats) -> Floats:
    product = left.astype(np.float64) * right.astype(np.float64)  # exact
    total = product + addend
    # Rounding twice can only go wrong on a binary32 midpoint, or among the subnormals.
    doubtful = (total.view(np.uint64) & 0x1FFF_FFFF == 0x1000_0000) | (np.abs(total) < 2.0**-126)
    if doubtful.any():
        product, addend = np.broadcast_arrays(product, addend)
        total[doubtful] = _sum_rounded_to_odd(product[doubtful], addend[doubtful].astype(float))
    result: Floats = total.astype(np.float32)
    return result


def _halves(x: Floats) -> tuple[Floats, Floats]:
    scaled = x * 134217729.0  # 2^27 + 1
    high = scaled - (scaled - x)
    return high, x - high


def _fma64(left: Floats, right: Floats, addend: Floats) -> Floats:
    """Boldo and Melquiond's emulation, and rationals where that could overflow or underflow."""
    left, right, addend = np.broadcast_arrays(left, right, addend)
    product = left * right
    (a, b), (c, d) = _halves(left), _halves(right)
    product_error = ((a * c - product) + a * d + b * c) + b * d
    total, total_error = _two_sum(addend, product)
    result: Floats = total + _sum_rounded_to_odd(total_error, product_error)

    finite = np.isfinite(left) & np.isfinite(right)
    exact_product = ~finite | (left == 0) | (right == 0)
    result = np.where(exact_product, product + addend, result)
    result = np.where(finite & ~np.isfinite(addend), addend, result)
    moderate = _within(left, 400) & _within(right, 400) & (_within(addend, 900) | (addend == 0))
    extreme = ~moderate & ~exact_product & np.isfinite(addend)
    triples = zip(left[extreme], right[extreme], addend[extreme], strict=True)
    result[extreme] = [_fma_of_rationals(*triple) for triple in triples]
    return result


def _within(x: Floats, exponent: int) -> NDArray[np.bool_]:
    return (np.abs(x) > math.ldexp(1, -exponent)) & (np.abs(x) < math.ldexp(1, exponent))


def _fma_of_rationals(left: float, right: float, addend: float) -> float:
    exact = Fraction(left) * Fraction(right) + Fraction(addend)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
