"""What the functions share: the two formats, polynomials, and sums and products without error.

A "pair" is an unevaluated sum (high, low) that carries about twice the format's precision.
"""

from __future__ import annotations

import math
from typing import TypeAlias, final

from attrs import frozen

from effects.graph import DType, GraphError, Operand, Value, ops

Pair: TypeAlias = tuple[Value, Value]

ROOT_HALF_BITS = {DType.F32: 0x3F35_04F3, DType.F64: 0x3FE6_A09E_667F_3BCD}


def two_to(exponent: int) -> float:
    return math.ldexp(1.0, exponent)


@final
@frozen
class Format:
    fraction_bits: int
    bias: int

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def one_bits(self) -> int:
        return self.bias << self.fraction_bits

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, and leaves that integer in the sum's low bits."""
        return 1.5 * two_to(self.fraction_bits)


def require_float(x: Value) -> None:
    if not x.dtype.is_float:
        raise GraphError(f"functions need float32 or float64, received {x.type}: convert it first")


def format_of(x: Value) -> Format:
    require_float(x)
    return Format(23, 127) if x.dtype is DType.F32 else Format(52, 1023)


def hex_floats(text: str) -> tuple[float, ...]:
    return tuple(float.fromhex(word) for word in text.split())


@final
@frozen
class Polynomial:
    """An approximation on [low, high], in ascending powers of (x - centre)."""

    low: float
    high: float
    centre: float
    coefficients: tuple[float, ...]

    def __call__(self, x: Value) -> Value:
        offset = x - self.centre if self.centre else x
        total = ops.constant(self.coefficients[-1], x.dtype)
        for coefficient in self.coefficients[-2::-1]:
            total = ops.fma(total, offset, coefficient)
        return total


def ordered_sum(larger: Operand, smaller: Value) -> Pair:
    """The exact sum, given that `larger` is zero or has at least the exponent of `smaller`."""
    total = larger + smaller
    return total, smaller - (total - larger)


def exact_product(left: Value, right: Operand) -> Pair:
    product = left * right
    return product, ops.fma(left, right, -product)


def at_most(x: Value, limit: float) -> Value:
    """Cheaper than `minimum`, which also orders the zeros. NaN passes."""
    return ops.select(x > limit, limit, x)


def sign_bit(x: Value) -> Value:
    return x.bitcast(x.dtype.signed) < 0


def times_sign(magnitude: Value, source: Value) -> Value:
    """Negate where `source` has its sign bit. Unlike a change of bits, it keeps NaN canonical."""
    return ops.select(sign_bit(source), -magnitude, magnitude)


def split_normal(x: Value, lowest_bits: int) -> tuple[Value, Value]:
    """(k, m) with x = 2^k m for a positive normal x. `lowest_bits` spells the least m."""
    shift = format_of(x).fraction_bits
    bits = x.bitcast(x.dtype.signed)
    exponent = (bits - lowest_bits) >> shift
    return exponent, (bits - (exponent << shift)).bitcast(x.dtype)


def split(x: Value, lowest_bits: int) -> tuple[Value, Value]:
    """`split_normal` for subnormal numbers too."""
    form = format_of(x)
    subnormal = x < two_to(1 - form.bias)
    exponent, rest = split_normal(ops.select(subnormal, x * two_to(form.precision), x), lowest_bits)
    return ops.select(subnormal, exponent - form.precision, exponent), rest


def scale(x: Value, twice_biased: Value) -> Value:
    """x 2^k, from an integer whose low bits hold k + 2 bias. Two steps reach the subnormals."""
    shift = format_of(x).fraction_bits
    half = twice_biased >> 1
    first, second = half << shift, (twice_biased - half) << shift
    return x * first.bitcast(x.dtype) * second.bitcast(x.dtype)
