"""The error function, the normal law, their inverses, and the logarithm of the gamma function."""

from __future__ import annotations

from math import inf

from effects.graph import Value, ops
from effects.numerics import coefficients as c
from effects.numerics.exponential import scaled_exp
from effects.numerics.floats import at_most, exact_product, format_of, require_float, times_sign
from effects.numerics.logarithm import log
from effects.numerics.trigonometric import sincos_pi


def erf(x: Value) -> Value:
    require_float(x)
    size = abs(x)
    near_zero = ops.fma(c.ERF[x.dtype](x * x), size, size)
    complement = c.ERF_COMPLEMENT[x.dtype]
    further = ops.select(size > complement.high, 1, 1 - complement(size))
    return times_sign(ops.select(size < complement.low, near_zero, further), x)


def erfc(x: Value) -> Value:
    size = at_most(abs(x), 64)
    high, low = exact_product(size, -size)
    tail = scaled_exp(high, low=low, factor=_scaled_erfc(size))
    return ops.select(x < 0, 2 - tail, tail)


def normal_cdf(x: Value) -> Value:
    require_float(x)
    size = at_most(abs(x), 64)
    # The exponent comes from x itself: rounding x / sqrt 2 first would cost x^2 ULP.
    high, low = exact_product(size, -0.5 * size)
    tail = scaled_exp(high, low=low, factor=0.5 * _scaled_erfc(size * c.ROOT_HALF[x.dtype][0]))
    return ops.select(x < 0, tail, 1 - tail)


def erfinv(x: Value) -> Value:
    # 1 - x^2 is at least 2^-fraction_bits, so the far pieces cannot be reached.
    return x * _erfinv_ratio(ops.fma(-x, x, 1), 0.7 * format_of(x).fraction_bits)


def normal_quantile(p: Value) -> Value:
    ratio = _erfinv_ratio(4 * ops.fma(-p, p, p), inf)
    high, low = (4 * part for part in c.ROOT_HALF[p.dtype])
    centred = p - 0.5
    return ops.fma(centred, high, centred * low) * ratio


def lgamma(x: Value) -> Value:
    """log |gamma(x)|."""
    size = abs(x)
    log_size = log(size)
    small = size < 0.5
    from_one = ops.select(small, x, size - 1)
    near_one = ops.fma(from_one, c.LGAMMA_NEAR_ONE[x.dtype](from_one), 0)  # +0 at x = 1
    near_two = (size - 2) * c.LGAMMA_NEAR_TWO[x.dtype](size)
    inverse = 1 / size
    correction = ops.fma(
        c.STIRLING[x.dtype](inverse * inverse), inverse, c.STIRLING_CONSTANT[x.dtype][0]
    )
    stirling = ops.fma(size - 0.5, log_size - 1, correction)
    pieces = c.LGAMMA_NEAR_TWO[x.dtype]
    positive = ops.select(
        size < pieces.low, near_one, ops.select(size < pieces.high, near_two, stirling)
    )
    sine = abs(sincos_pi(size)[0])
    reflected = -log(sine * size * c.ONE_OVER_PI[x.dtype][0]) - positive
    pole = ops.equal(ops.floor(x), x)
    result = ops.select(x < 0, ops.select(pole, inf, reflected), positive)
    return ops.select(small, near_one - log_size, result)


def _scaled_erfc(size: Value) -> Value:
    """e^(x^2) erfc(x) for x >= 0, by Shepherd and Laframboise's change of variable."""
    require_float(size)
    return (1 + c.SCALED_ERFC[size.dtype](size / (size + 3))) / ops.fma(size, 2, 1)


def _erfinv_ratio(gap: Value, deepest: float) -> Value:
    """erfinv(x) / x from gap = 1 - x^2, in Giles's variable: the depth, -log(gap)."""
    depth = -log(gap)
    root = ops.sqrt(depth)
    result = c.ERFINV[gap.dtype](depth)
    for piece in c.ERFINV_TAILS[gap.dtype]:
        if piece.low * piece.low < deepest:
            result = ops.select(root > piece.low, root + piece(root), result)
    return ops.select(ops.equal(gap, 0), inf, result)
