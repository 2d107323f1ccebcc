"""Exponentials. Each splits its argument as k ln 2 + r, with |r| at most ln 2 / 2."""

from __future__ import annotations

from effects.graph import DType, Operand, Value, ops
from effects.numerics import coefficients as c
from effects.numerics.floats import at_most, format_of, scale, two_to

# Beyond these, e^x rounds to zero, and even half of e^x overflows.
_LIMITS = {DType.F32: (-104.0, 90.0), DType.F64: (-746.0, 711.0)}


def exp(x: Value) -> Value:
    return scaled_exp(x)


def scaled_exp(x: Value, *, low: Value | None = None, factor: Operand | None = None) -> Value:
    """factor e^(x + low), for a factor up to about 1, with no overflow or underflow on the way."""
    form = format_of(x)
    lowest, highest = _LIMITS[x.dtype]
    # Masked logits are common, and a product that underflows is slow on many processors.
    vanishes = x < lowest
    bits, count, rest = _reduce(ops.select(vanishes, 0, at_most(x, highest)), 2 * form.bias)
    correction = -c.LN2_SHORT[x.dtype][1]
    if low is None:
        rest = ops.fma(count, correction, rest)
    else:
        rest = rest + ops.fma(count, correction, ops.select(x < highest, low, 0))
    if factor is None:
        significand = _exp_near_zero(rest)
    else:
        significand = ops.fma(ops.fma(c.EXPM1[x.dtype](rest), rest * rest, rest), factor, factor)
    return ops.select(vanishes, 0, scale(significand, bits))


def moderate_exp(x: Value) -> Value:
    """e^x where that is known to be a normal number, in fewer operations."""
    form = format_of(x)
    bits, count, rest = _reduce(x, form.bias)
    rest = ops.fma(count, -c.LN2_SHORT[x.dtype][1], rest)
    return _exp_near_zero(rest) * (bits << form.fraction_bits).bitcast(x.dtype)


def exp2(x: Value) -> Value:
    form = format_of(x)
    vanishes = x <= -(form.bias + form.fraction_bits)
    bounded = ops.select(vanishes, 0, at_most(x, form.bias + 1))
    rounder = form.rounder + 2 * form.bias
    rounded = bounded + rounder
    rest = bounded - (rounded - rounder)
    significand = ops.fma(c.EXP2[x.dtype](rest), rest, 1)
    return ops.select(vanishes, 0, scale(significand, rounded.bitcast(x.dtype.unsigned)))


def expm1(x: Value) -> Value:
    form = format_of(x)
    # Half of the result comes first, since 2^k itself may overflow.
    bounded = ops.select(x < -form.precision, -form.precision, at_most(x, _LIMITS[x.dtype][1]))
    bits, count, high = _reduce(bounded, form.bias - 1)
    low = count * -c.LN2_SHORT[x.dtype][1]
    rest = high + low
    curve = ops.fma(c.EXPM1[x.dtype](rest), rest * rest, low)
    power = (bits << form.fraction_bits).bitcast(x.dtype)
    half = ops.fma(power, curve, ops.fma(power, high, power - 0.5))
    result = ops.select(count > form.bias + 1, float("inf"), half + half)
    return ops.select(abs(x) < two_to(-form.precision), x, result)


def sigmoid(x: Value) -> Value:
    decay = exp(-abs(x))
    return ops.select(x < 0, decay, 1) / (1 + decay)


def _reduce(x: Value, bias: int) -> tuple[Value, Value, Value]:
    """k + bias in an integer's low bits, k, and exactly x - k times the leading bits of ln 2."""
    rounder = format_of(x).rounder + bias
    rounded = ops.fma(x, c.LOG2_E[x.dtype][0], rounder)
    count = rounded - rounder
    return rounded.bitcast(x.dtype.unsigned), count, ops.fma(count, -c.LN2_SHORT[x.dtype][0], x)


def _exp_near_zero(x: Value) -> Value:
    return ops.fma(ops.fma(c.EXP[x.dtype](x), x, 1), x, 1)
