"""The hyperbolic functions and their inverses."""

from __future__ import annotations

from math import nan

from effects.graph import Value, ops
from effects.numerics import coefficients as c
from effects.numerics.exponential import moderate_exp, scaled_exp
from effects.numerics.floats import at_most, format_of, times_sign, two_to
from effects.numerics.logarithm import log1p


def sinh(x: Value) -> Value:
    size, square = abs(x), x * x
    half = scaled_exp(size, factor=0.5)
    series = c.SINH[x.dtype]
    near_zero = ops.fma(series(square) * square, size, size)
    return times_sign(ops.select(square < series.high, near_zero, half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = scaled_exp(abs(x), factor=0.5)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    growth = moderate_exp(at_most(size + size, format_of(x).precision))
    series = c.TANH[x.dtype]
    near_zero = ops.fma(series(square) * square, size, size)
    return times_sign(ops.select(square < series.high, near_zero, 1 - 2 / (growth + 1)), x)


def asinh(x: Value) -> Value:
    size = abs(x)
    excess = ops.fma(size, size / (1 + ops.sqrt(ops.fma(x, x, 1))), size)
    return times_sign(_log_of_about_twice(size, excess), x)


def acosh(x: Value) -> Value:
    above = x - 1
    excess = above + ops.sqrt(ops.fma(above, above, above + above))
    return ops.select(x < 1, nan, _log_of_about_twice(x, excess))


def atanh(x: Value) -> Value:
    size = abs(x)
    # 2x / (1 - x) with its leading term apart, which keeps small arguments accurate.
    excess = ops.fma(size + size, size / (1 - size), size + size)
    return ops.select(size > 1, nan, times_sign(0.5 * log1p(excess), x))


def _log_of_about_twice(size: Value, excess: Value) -> Value:
    """log(1 + excess), or log(2 size) where they agree and the excess may have overflowed."""
    large = size > two_to(format_of(size).precision)
    result = log1p(ops.select(large, size, excess))
    return ops.select(large, result + c.LN2[size.dtype][0], result)
