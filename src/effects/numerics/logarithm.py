"""Logarithms. Each splits its argument as 2^k (1 + f), with 1 + f between 1/sqrt 2 and sqrt 2."""

from __future__ import annotations

from math import inf, nan

from effects.graph import DType, Value, ops
from effects.numerics import coefficients as c
from effects.numerics.exponential import exp
from effects.numerics.floats import (
    ROOT_HALF_BITS,
    Pair,
    exact_product,
    format_of,
    ordered_sum,
    require_float,
    split,
    split_normal,
)


def log(x: Value) -> Value:
    count, fraction = _reduce(x)
    near_one = ops.fma(c.LOG[x.dtype](fraction), fraction * fraction, fraction)
    return _with_special_values(x, ops.fma(count, c.LN2[x.dtype][0], near_one))


def log2(x: Value) -> Value:
    count, fraction = _reduce(x)
    high, low = c.LOG2_E[x.dtype]
    curve = ops.fma(c.LOG[x.dtype](fraction) * fraction, high, low) * fraction
    return _with_special_values(x, count + ops.fma(fraction, high, curve))


def log10(x: Value) -> Value:
    """Worked in pairs, so that a power of ten gives its exponent exactly."""
    log_high, log_low = log_pair(x)
    high, low = c.LOG10_E[x.dtype]
    return _with_special_values(x, ops.fma(log_high, high, ops.fma(log_low, high, log_high * low)))


def log1p(x: Value) -> Value:
    form = format_of(x)
    total = 1 + x
    exponent, significand = split_normal(total, ROOT_HALF_BITS[x.dtype])
    fraction = significand - 1
    # What rounding the sum lost, to first order. With k = 0, x itself is the exact fraction.
    unscaled = ops.equal(exponent, 0)
    lost = ops.select(unscaled | (exponent > form.precision), 0, x - (total - 1)) / total
    fraction = ops.select(unscaled, x, fraction)
    near_one = fraction + ops.fma(c.LOG[x.dtype](fraction), fraction * fraction, lost)
    result = ops.fma(_as_float(exponent, x.dtype), c.LN2[x.dtype][0], near_one)
    return ops.select(ops.equal(x, 0), x, _with_special_values(total, result))


def softplus(x: Value) -> Value:
    """log(1 + e^x)."""
    return ops.select(x > 0, x, 0) + log1p(exp(-abs(x)))


def log_pair(x: Value) -> Pair:
    """The logarithm of a positive finite number, to about ten bits more than the format holds."""
    count, fraction = _reduce(x)
    # log(1 + f) = 2s + s^3 (2/3 + s^2 P(s^2)), where s = f / (2 + f).
    divisor, divisor_low = ordered_sum(2, fraction)
    inverse = 1 / divisor
    s = fraction * inverse
    s_low = ops.fma(-s, divisor_low, ops.fma(-s, divisor, fraction)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    leading, trailing = c.TWO_THIRDS[x.dtype]
    series, series_low = ordered_sum(
        leading, ops.fma(c.LOG_SERIES[x.dtype](square), square, trailing)
    )
    curve, low = exact_product(cube, series)
    low = ops.fma(ops.fma(square_low, s, cube_low), series, ops.fma(cube, series_low, low))
    slope = ops.fma(ops.fma(square, 2, 2), square, 2)  # 2 / (1 - s^2)
    low = ops.fma(slope, s_low, low)
    near_one, near_one_low = ordered_sum(s + s, curve)
    ln2, ln2_low = c.LN2_SHORT[x.dtype]
    high, high_low = ordered_sum(count * ln2, near_one)
    return ordered_sum(high, ops.fma(count, ln2_low, high_low + (near_one_low + low)))


def _reduce(x: Value) -> tuple[Value, Value]:
    require_float(x)
    exponent, significand = split(x, ROOT_HALF_BITS[x.dtype])
    return _as_float(exponent, x.dtype), significand - 1


def _as_float(exponent: Value, dtype: DType) -> Value:
    # AVX2 has no conversion from 64-bit integers.
    return exponent.astype(DType.I32).astype(dtype)


def _with_special_values(x: Value, ordinary: Value) -> Value:
    not_positive = ops.select(ops.equal(x, 0), -inf, ops.constant(nan, x.dtype))
    return ops.select(x > 0, ops.select(x < inf, ordinary, inf), not_positive)
