"""Pointwise operations that Python has no operator for."""

from __future__ import annotations

from effects.graph.primitives import Pointwise
from effects.graph.value import Operand, Value, apply, as_values, pointwise


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    """`left * right + addend`, rounded once."""
    return pointwise(Pointwise.FMA, left, right, addend)


def afresh(x: Value) -> Value:
    """The same numbers as another expression, so that what follows from them is computed anew.

    Equal expressions merge, which would hold an earlier result in memory until its last use.
    """
    return x * 1


def sqrt(x: Value) -> Value:
    return apply(Pointwise.SQRT, x)


def floor(x: Value) -> Value:
    return apply(Pointwise.FLOOR, x)


def ceil(x: Value) -> Value:
    return -floor(-x)


def truncate(x: Value) -> Value:
    return select(x < 0, ceil(x), floor(x))


def round_even(x: Value) -> Value:
    return apply(Pointwise.ROUND, x)


def minimum(left: Operand, right: Operand) -> Value:
    return pointwise(Pointwise.MINIMUM, left, right)


def maximum(left: Operand, right: Operand) -> Value:
    return pointwise(Pointwise.MAXIMUM, left, right)


def clamp(x: Value, lowest: Operand, highest: Operand) -> Value:
    return minimum(maximum(x, lowest), highest)


def remainder(dividend: Operand, divisor: Operand) -> Value:
    """For integers, with the sign of the dividend. `/` is the matching quotient."""
    return pointwise(Pointwise.REMAINDER, dividend, divisor)


def multiply_high(left: Operand, right: Operand) -> Value:
    return pointwise(Pointwise.MULTIPLY_HIGH, left, right)


def equal(left: Operand, right: Operand) -> Value:
    return pointwise(Pointwise.EQUAL, left, right)


def not_equal(left: Operand, right: Operand) -> Value:
    return ~equal(left, right)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def is_finite(x: Value) -> Value:
    return abs(x) < float("inf")


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return apply(Pointwise.SELECT, condition, *as_values(if_true, if_false))
