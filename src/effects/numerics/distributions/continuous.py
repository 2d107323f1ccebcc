"""Laws on the real line. All but the uniform and normal ones are worked in binary64."""

from __future__ import annotations

from effects.graph import Operand, Value, ops
from effects.numerics import philox
from effects.numerics.distributions.draws import Draws, parameter
from effects.numerics.functions import exp, log, log1p, normal_quantile, sincos_pi


def uniform(draws: Draws, low: Operand = 0.0, high: Operand = 1.0) -> Value:
    """On [low, high)."""
    unit = philox.uniform(draws.key, draws.shape, draws.dtype, draws.offset)
    low, high = parameter(low, draws.dtype), parameter(high, draws.dtype)
    result = ops.fma(unit, high, ops.fma(-unit, low, low))  # high - low could overflow
    return ops.select((result < low) | (result >= high), low, result)


def normal(draws: Draws, mean: Operand = 0.0, deviation: Operand = 1.0) -> Value:
    standard = philox.normal(draws.key, draws.shape, draws.dtype, draws.offset)
    return ops.fma(standard, parameter(deviation, draws.dtype), parameter(mean, draws.dtype))


def log_normal(draws: Draws, mean: Operand = 0.0, deviation: Operand = 1.0) -> Value:
    """The parameters are those of the logarithm."""
    return exp(normal(draws, mean, deviation))


def exponential(draws: Draws, rate: Operand = 1.0) -> Value:
    return (standard_exponential(draws) / parameter(rate)).astype(draws.dtype)


def weibull(draws: Draws, concentration: Operand, scale: Operand = 1.0) -> Value:
    standard = exp(log(standard_exponential(draws)) / parameter(concentration))
    return (parameter(scale) * standard).astype(draws.dtype)


def pareto(draws: Draws, exponent: Operand, scale: Operand = 1.0) -> Value:
    standard = exp(standard_exponential(draws) / parameter(exponent))
    return (parameter(scale) * standard).astype(draws.dtype)


def cauchy(draws: Draws, median: Operand = 0.0, scale: Operand = 1.0) -> Value:
    sine, cosine = sincos_pi(draws.units()[0] - 0.5)
    return ops.fma(sine / cosine, parameter(scale), parameter(median)).astype(draws.dtype)


def triangular(draws: Draws, low: Operand, mode: Operand, high: Operand) -> Value:
    low, mode, high = parameter(low), parameter(mode), parameter(high)
    unit, width = draws.units()[0], high - low
    peak = (mode - low) / width
    rising = low + width * ops.sqrt(unit * peak)
    falling = high - width * ops.sqrt((1 - unit) * (1 - peak))
    return ops.select(unit < peak, rising, falling).astype(draws.dtype)


def inverse_gaussian(draws: Draws, mean: Operand, concentration: Operand) -> Value:
    """Michael, Schucany and Haas's two roots, written so that neither cancels."""
    mean = parameter(mean)
    unit, choice = draws.units()
    z = normal_quantile(unit)
    spread = mean / (2 * parameter(concentration)) * z * z
    ratio = 1 + spread + ops.sqrt(spread) * ops.sqrt(2 + spread)
    return ops.select(choice * (1 + ratio) < 1, mean * ratio, mean / ratio).astype(draws.dtype)


def gamma(draws: Draws, concentration: Operand, scale: Operand = 1.0) -> Value:
    factor, exponent = gamma_parts(draws, parameter(concentration))
    return (parameter(scale) * factor * exp(exponent)).astype(draws.dtype)


def chi_squared(draws: Draws, degrees: Operand) -> Value:
    return gamma(draws, 0.5 * parameter(degrees), 2.0)


def student_t(draws: Draws, degrees: Operand) -> Value:
    half = 0.5 * parameter(degrees)
    factor, exponent = gamma_parts(draws.part(0), half)
    z = normal_quantile(draws.part(1).units()[0])
    return (z * ops.sqrt(half / factor) * exp(-0.5 * exponent)).astype(draws.dtype)


def fisher_f(draws: Draws, numerator_degrees: Operand, denominator_degrees: Operand) -> Value:
    above, below = 0.5 * parameter(numerator_degrees), 0.5 * parameter(denominator_degrees)
    return (_gamma_ratio(draws, above, below) * (below / above)).astype(draws.dtype)


def beta(draws: Draws, alpha: Operand, beta: Operand) -> Value:
    return _standard_beta(draws, parameter(alpha), parameter(beta)).astype(draws.dtype)


def pert(
    draws: Draws, low: Operand, mode: Operand, high: Operand, sharpness: Operand = 4.0
) -> Value:
    low, mode, high = parameter(low), parameter(mode), parameter(high)
    slope = parameter(sharpness) / (high - low)
    unit = _standard_beta(draws, 1 + slope * (mode - low), 1 + slope * (high - mode))
    return ops.fma(unit, high - low, low).astype(draws.dtype)


def standard_exponential(draws: Draws) -> Value:
    return -log(draws.units()[0])


def gamma_parts(draws: Draws, concentration: Value) -> tuple[Value, Value]:
    """A gamma variate as (factor, exponent), for factor e^exponent, by Marsaglia and Tsang.

    With a small concentration the variate itself underflows, though a ratio of two need not.
    """
    small = concentration < 1
    centre = ops.select(small, concentration + 1, concentration) - 1 / 3
    width = 1 / (3 * ops.sqrt(centre))

    def propose(unit: Value, height: Value) -> tuple[Value, Value]:
        z = normal_quantile(unit)
        t = width * z
        growth = t * ops.fma(t, t + 3, 3)  # (1 + t)^3 - 1
        log_density = ops.fma(centre, 3 * log1p(t) - growth, 0.5 * z * z)
        return centre * (1 + t) * (1 + t) * (1 + t), log(height) < log_density

    boost = -standard_exponential(draws.part(1)) / concentration
    return draws.part(0).first_accepted(propose), ops.select(small, boost, 0)


def _gamma_ratio(draws: Draws, above: Value, below: Value) -> Value:
    top, top_exponent = gamma_parts(draws.part(0), above)
    bottom, bottom_exponent = gamma_parts(draws.part(1), below)
    return top / bottom * exp(top_exponent - bottom_exponent)


def _standard_beta(draws: Draws, alpha: Value, beta: Value) -> Value:
    return 1 / (1 + _gamma_ratio(draws, beta, alpha))
