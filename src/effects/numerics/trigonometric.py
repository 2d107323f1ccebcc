"""Sine, cosine and tangent over the whole range, and their inverses."""

from __future__ import annotations

from math import inf

from effects.graph import DType, Operand, Value, ops
from effects.graph.value import as_values
from effects.numerics import coefficients as c
from effects.numerics.floats import (
    format_of,
    ordered_sum,
    require_float,
    sign_bit,
    times_sign,
    two_to,
)


def sin(x: Value) -> Value:
    return sincos(x)[0]


def cos(x: Value) -> Value:
    return sincos(x)[1]


def tan(x: Value) -> Value:
    sine, cosine = sincos(x)
    return sine / cosine


def sincos(x: Value) -> tuple[Value, Value]:
    size = abs(x)
    quadrant, rest = _quarter_turns(size)
    small = size < 1
    rest = ops.select(small, size, rest + (size - size))  # the difference is NaN for infinity
    square = rest * rest
    sine = ops.fma(c.SIN[x.dtype](square) * square, rest, rest)
    cosine = ops.fma(c.COS[x.dtype](square), square, 1)
    sine, cosine = _turned(ops.select(small, 0, quadrant), sine, cosine)
    return times_sign(sine, x), cosine


def sincos_pi(x: Value) -> tuple[Value, Value]:
    """The sine and cosine of pi x. They are exact at multiples of one half."""
    rounder = format_of(x).rounder
    size = abs(x)
    within_turn = ops.fma(ops.round_even(size * 0.5), -2, size)
    rounded = ops.fma(within_turn, 2, rounder)
    rest = ops.fma(rounded - rounder, -0.5, within_turn)
    square = rest * rest
    high, low = (2 * part for part in c.HALF_PI[x.dtype])
    sine = ops.fma(rest, high, ops.fma(c.SIN_PI[x.dtype](square), square, low) * rest)
    cosine = ops.fma(c.COS_PI[x.dtype](square), square, 1)
    sine, cosine = _turned(rounded.bitcast(x.dtype.unsigned), sine, cosine)
    return times_sign(sine, x), cosine


def atan(x: Value) -> Value:
    size = abs(x)
    steep = size > 1
    angle = _atan_to_one(ops.select(steep, 1, size) / ops.select(steep, size, 1))
    return times_sign(ops.select(steep, _plus_right_angles(-angle, 1), angle), x)


def atan2(y: Operand, x: Operand) -> Value:
    y, x = as_values(y, x)
    steep, leftwards = abs(y) > abs(x), sign_bit(x)
    smaller, larger = ops.select(steep, abs(x), abs(y)), ops.select(steep, abs(y), abs(x))
    ratio = smaller / ops.select(ops.equal(larger, 0), 1, larger)
    angle = _atan_to_one(ops.select(ops.equal(smaller, inf) & ops.equal(larger, inf), 1, ratio))
    count = ops.select(steep, 1, ops.select(leftwards, 2, ops.constant(0, x.dtype)))
    return times_sign(_plus_right_angles(ops.select(steep ^ leftwards, -angle, angle), count), y)


def asin(x: Value) -> Value:
    outer, angle = _folded_asin(abs(x))
    return times_sign(ops.select(outer, _plus_right_angles(-2 * angle, 1), angle), x)


def acos(x: Value) -> Value:
    outer, angle = _folded_asin(abs(x))
    signed = ops.select(x < 0, -angle, angle)
    count = ops.select(outer, ops.select(x < 0, 2, ops.constant(0, x.dtype)), 1)
    return _plus_right_angles(ops.select(outer, signed + signed, -signed), count)


def _atan_to_one(x: Value) -> Value:
    require_float(x)
    square = x * x
    return ops.fma(c.ATAN[x.dtype](square) * square, x, x)


def _folded_asin(size: Value) -> tuple[Value, Value]:
    """Whether the size is above one half; and its arcsine if not, else half of its arccosine."""
    require_float(size)
    outer = size > 0.5
    square = ops.select(outer, ops.fma(size, -0.5, 0.5), size * size)
    root = ops.select(outer, ops.sqrt(square), size)
    return outer, ops.fma(c.ASIN[size.dtype](square) * square, root, root)


def _plus_right_angles(angle: Value, count: Operand) -> Value:
    high, low = (ops.constant(part, angle.dtype) for part in c.HALF_PI[angle.dtype])
    return ops.fma(count, high, ops.fma(count, low, angle))


def _turned(quadrant: Value, sine: Value, cosine: Value) -> tuple[Value, Value]:
    """Add quarter turns. Subtracting from zero, unlike negating, leaves an exact zero positive."""
    even = ops.equal(quadrant & 1, 0)
    sine, cosine = ops.select(even, sine, cosine), ops.select(even, cosine, sine)
    return (
        ops.select(ops.equal(quadrant & 2, 0), sine, 0 - sine),
        ops.select(ops.equal((quadrant + 1) & 2, 0), cosine, 0 - cosine),
    )


def _quarter_turns(size: Value) -> tuple[Value, Value]:
    """(n mod 4, r) with size = n pi/2 + r, for a finite size of 1 or more (Payne and Hanek).

    It works in integers as wide as the float, with no table look-up or loop to hinder fusion.
    """
    form, dtype, width = format_of(size), size.dtype, size.dtype.bits
    bits = size.bitcast(dtype.unsigned)
    significand = (bits & form.fraction_mask) | (1 << form.fraction_bits)
    first, second, third = _window((bits >> form.fraction_bits) - form.bias, dtype)
    # The top two words of size 2/pi mod 4: two bits of quadrant, then the fraction.
    middle = significand * second
    low = middle + _multiply_high(significand, third)
    carry = (low < middle).astype(dtype.unsigned)
    high = significand * first + _multiply_high(significand, second) + carry
    quadrant = (high + (1 << (width - 3))) >> (width - 2)

    # Read as signed, the fraction is the way to the nearest quadrant. It converts in exact pieces.
    spare = width - form.precision
    lift = form.precision - spare
    last_bits = width - 2 - lift
    fraction = high << 2
    leftover = fraction & ((1 << spare) - 1)
    pieces = (
        fraction ^ leftover,
        (leftover << lift) | (low >> last_bits),
        low & (1 << last_bits) - 1,
    )
    top, centre, bottom = (piece.bitcast(dtype.signed).astype(dtype) for piece in pieces)
    turns, turns_low = ordered_sum(top, centre * two_to(-lift))
    turns_low = ops.fma(bottom, two_to(2 - width), turns_low)
    unit, unit_low = (part * two_to(-width) for part in c.HALF_PI[dtype])
    return quadrant, ops.fma(turns, unit, ops.fma(turns, unit_low, turns_low * unit))


def _window(exponent: Value, dtype: DType) -> list[Value]:
    """The three words of 2/pi that matter at this exponent, found by a barrel shifter."""
    width, digits = dtype.bits, c.TWO_OVER_PI[dtype]
    words = [ops.constant(word, dtype.unsigned) for word in digits]
    while len(words) > 4:
        step = (len(words) - 3) // 2
        stays = ops.equal(exponent & (step * width), 0)
        words = [ops.select(stays, *each) for each in zip(words, words[step:], strict=False)]
    shift = exponent & (width - 1)
    return [(words[at] << shift) | (words[at + 1] >> (width - shift)) for at in range(3)]


def _multiply_high(left: Value, right: Value) -> Value:
    if left.dtype is DType.U32:
        return ops.multiply_high(left, right)
    mask = 0xFFFF_FFFF
    inner = (left >> 32) * (right & mask) + (((left & mask) * (right & mask)) >> 32)
    outer = (left & mask) * (right >> 32) + (inner & mask)
    return (left >> 32) * (right >> 32) + (inner >> 32) + (outer >> 32)
