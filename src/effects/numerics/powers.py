"""Powers, and the functions that need only exact steps: copysign, hypot and fmod."""

from __future__ import annotations

from math import inf, nan

from effects.graph import Operand, Value, ops
from effects.graph.value import as_values
from effects.numerics.exponential import scaled_exp
from effects.numerics.floats import (
    exact_product,
    format_of,
    require_float,
    scale,
    sign_bit,
    split,
    times_sign,
    two_to,
)
from effects.numerics.logarithm import log_pair


def copysign(magnitude: Operand, sign: Operand) -> Value:
    magnitude, sign = as_values(magnitude, sign)
    require_float(magnitude)
    return times_sign(abs(magnitude), sign)


def pow(x: Operand, y: Operand) -> Value:
    """x^y, with the special values of C's pow."""
    x, y = as_values(x, y)
    size = abs(x)
    log_high, log_low = log_pair(size)
    log_high = ops.select(ops.equal(size, 0), -inf, ops.select(size < inf, log_high, size))
    high, low = exact_product(y, log_high)
    result = ops.select(ops.equal(size, 1), 1, scaled_exp(high, low=ops.fma(y, log_low, low)))
    whole = ops.equal(ops.floor(y), y)
    odd = whole & ops.not_equal(ops.floor(y * 0.5), y * 0.5)
    result = ops.select(odd & sign_bit(x), -result, result)
    result = ops.select((x < 0) & (x > -inf) & ~whole, nan, result)
    return ops.select(ops.equal(y, 0), 1, result)


def integer_power(x: Value, n: int) -> Value:
    """x^n by repeated squaring, for integers too. A negative n gives 1 / x^-n."""
    if n < 0:
        return 1 / integer_power(x, -n)
    if n == 0:
        return ops.full(x.shape, 1, x.dtype)
    result = x
    for digit in f"{n:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def hypot(x: Operand, y: Operand) -> Value:
    x, y = (abs(each) for each in as_values(x, y))
    bias = format_of(x).bias
    larger, smaller = ops.select(x < y, y, x), ops.select(x < y, x, y)
    huge, tiny = larger > two_to(bias // 3), larger < two_to(-(bias // 3))
    up, down = (ops.constant(two_to(sign * (bias * 3 // 4)), x.dtype) for sign in (1, -1))
    factor = ops.select(huge, down, ops.select(tiny, up, 1))
    larger, smaller = larger * factor, smaller * factor
    root = ops.sqrt(ops.fma(larger, larger, smaller * smaller))
    result = root * ops.select(huge, up, ops.select(tiny, down, 1))
    return ops.select(ops.equal(x, inf) | ops.equal(y, inf), inf, result)


def fmod(x: Operand, y: Operand) -> Value:
    """The exact remainder, with the sign of x.

    With significands as integers it is (m 2^gap) mod n. Modular squaring finds 2^gap mod n in a few
    steps, where long division would need a loop.
    """
    x, y = as_values(x, y)
    form = format_of(x)
    (x_exponent, dividend), (y_exponent, modulus) = (split(abs(v), form.one_bits) for v in (x, y))
    dividend, modulus = (each * two_to(form.fraction_bits) for each in (dividend, modulus))
    inverse = 1 / modulus

    def centred(number: Value) -> Value:
        return ops.fma(-ops.round_even(number * inverse), modulus, number)

    def product(left: Value, right: Value) -> Value:
        high, low = exact_product(left, right)
        return centred(centred(high) + low)

    gap = x_exponent - y_exponent
    squarings = (2 * form.bias + form.precision).bit_length() - form.precision.bit_length()
    power = (((gap >> squarings) + form.bias) << form.fraction_bits).bitcast(x.dtype)
    for digit in reversed(range(squarings)):
        power = product(power, ops.select(ops.equal(gap & (1 << digit), 0), power, power + power))
    rest = product(centred(dividend), power)
    rest = ops.select(rest < 0, rest + modulus, abs(rest)) * two_to(-form.fraction_bits)
    result = ops.select(abs(x) < abs(y), x, times_sign(scale(rest, y_exponent + 2 * form.bias), x))
    return ops.select(ops.is_finite(x) & (abs(y) > 0), result, nan)
