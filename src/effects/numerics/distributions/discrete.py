"""Laws on the integers. They are worked in binary64, and give int64."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from effects.graph import DType, Operand, Value, ops
from effects.numerics import coefficients as c
from effects.numerics.distributions.continuous import standard_exponential
from effects.numerics.distributions.draws import Draws, parameter
from effects.numerics.floats import two_to
from effects.numerics.functions import exp, expm1, log, log1p

# Stadlober's rectangle is SLOPE sqrt(variance + 1/2) + BASE wide: 2 sqrt(2/e) and 3 - 2 sqrt(3/e).
WIDTH_SLOPE = 1.7155277699214135
WIDTH_BASE = 0.8989161620588988


def bernoulli(draws: Draws, probability: Operand) -> Value:
    return (draws.units()[0] < parameter(probability)).astype(DType.I64)


def geometric(draws: Draws, probability: Operand) -> Value:
    """The number of trials up to and including the first success."""
    failures = ops.floor(standard_exponential(draws) / -log1p(-parameter(probability)))
    return (failures + 1).astype(DType.I64)


def poisson(draws: Draws, rate: Operand) -> Value:
    rate = parameter(rate)
    mode, log_rate = ops.floor(rate), log(rate)

    def log_ratio(shift: Value) -> Value:
        return shift * log_rate - _log_factorial_ratio(mode, shift)

    return _ratio_of_uniforms(draws, rate, rate, mode, (0, inf), log_ratio)


def binomial(draws: Draws, trials: Operand, probability: Operand) -> Value:
    trials, p = parameter(trials), parameter(probability)
    mode, log_odds = ops.minimum(ops.floor((trials + 1) * p), trials), log(p / (1 - p))

    def log_ratio(shift: Value) -> Value:
        factorials = _log_factorial_ratio(mode, shift) + _log_factorial_ratio(trials - mode, -shift)
        return shift * log_odds - factorials

    return _ratio_of_uniforms(draws, trials * p, trials * p * (1 - p), mode, (0, trials), log_ratio)


def hypergeometric(draws: Draws, population: Operand, marked: Operand, drawn: Operand) -> Value:
    """How many of the marked items are among those drawn without replacement."""
    population, marked, drawn = parameter(population), parameter(marked), parameter(drawn)
    share = marked / ops.maximum(population, 1)
    variance = drawn * share * (1 - share) * (population - drawn) / ops.maximum(population - 1, 1)
    spare = population - marked - drawn
    support = ops.maximum(-spare, 0), ops.minimum(marked, drawn)
    mode = ops.clamp(ops.floor((drawn + 1) * (marked + 1) / (population + 2)), *support)

    def log_ratio(shift: Value) -> Value:
        return -(
            _log_factorial_ratio(mode, shift)
            + _log_factorial_ratio(marked - mode, -shift)
            + _log_factorial_ratio(drawn - mode, -shift)
            + _log_factorial_ratio(spare + mode, shift)
        )

    return _ratio_of_uniforms(draws, drawn * share, variance, mode, support, log_ratio)


def zipf(draws: Draws, count: Operand, exponent: Operand) -> Value:
    """k^-exponent on 1 to `count`, by Hörmann and Derflinger's rejection-inversion."""
    count, exponent = parameter(count), parameter(exponent)
    # So small a power gives the limit, a logarithm, to the last bit.
    power = ops.select(ops.equal(exponent, 1), two_to(-100), 1 - exponent)

    def integral(x: Value) -> Value:
        return expm1(power * log(x)) / power

    lowest, highest = integral(parameter(1.5)) - 1, integral(count + 0.5)

    def propose(unit: Value, _: Value) -> tuple[Value, Value]:
        area = ops.fma(unit, highest - lowest, lowest)
        rank = ops.clamp(ops.round_even(exp(log1p(power * area) / power)), 1, count)
        inside = area >= integral(rank + 0.5) - exp(-exponent * log(rank))
        # Far out, the hat is closer to the law than the test above can tell.
        return rank, inside | (rank > two_to(20))

    return draws.first_accepted(propose).astype(DType.I64)


def zeta(draws: Draws, exponent: Operand) -> Value:
    """k^-exponent on the positive integers, given that k is at most 2^62."""
    return zipf(draws, two_to(62), exponent)


def _ratio_of_uniforms(
    draws: Draws,
    mean: Value,
    variance: Value,
    mode: Value,
    support: tuple[Operand, Operand],
    log_ratio: Callable[[Value], Value],
) -> Value:
    """Stadlober's sampler. `log_ratio(shift)` is log(P(mode + shift) / P(mode))."""
    width = ops.fma(ops.sqrt(variance + 0.5), WIDTH_SLOPE, WIDTH_BASE)
    centre = mean - mode + 0.5

    def propose(u: Value, v: Value) -> tuple[Value, Value]:
        shift = ops.floor(centre + width * (v - 0.5) / u)
        count = mode + shift
        under = ops.equal(shift, 0) | (2 * log(u) <= log_ratio(shift))
        return count, under & (count >= support[0]) & (count <= support[1])

    return draws.first_accepted(propose).astype(DType.I64)


def _log_factorial_ratio(count: Value, shift: Value) -> Value:
    """log((count + shift)! / count!). Two log-gammas would cancel when the count is large."""
    before = count + 1
    after = before + shift
    remainder = c.STIRLING_FROM_ONE[DType.F64]
    leading = ops.fma(after - 0.5, log1p(shift / before), shift * (log(before) - 1))
    return leading + (remainder(1 / after) - remainder(1 / before))
