"""Black's formula and its inverse, over graph values in binary64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from effects.graph import Operand, Value, ops
from effects.numerics.functions import exp, log, normal_cdf
from effects.numerics.slopes import normal_density

MOST_STEPS = 64
LEAST_VALUE = 1e-200
"""A smaller share of the forward has no implied volatility: the first guess would underflow."""


def black(
    sign: Operand, asset: Value, cash: Value, mean: Value, deviation: Value
) -> tuple[Value, Value]:
    """The price, and the chance of exercise, if log(S / F) is normal.

    `asset` and `cash` are the discounted forward and strike, and `sign` is 1 for a call.
    """
    d2 = (log(asset / cash) + mean) / deviation
    received = asset * exp(ops.fma(0.5 * deviation, deviation, mean))
    chance = normal_cdf(sign * d2)
    value = sign * (received * normal_cdf(sign * (d2 + deviation)) - cash * chance)
    return ops.maximum(value, 0.0), chance


def time_value(price: Value, sign: Value, asset: Value, cash: Value) -> Value:
    return price - ops.maximum(sign * (asset - cash), 0.0)


def implied_deviation(value: Value, asset: Value, cash: Value) -> Value:
    """The volatility times the root of the expiry, or NaN if none gives that time value.

    The price's logarithm is concave in it, so Newton's steps rise to the root from a lower bound.
    """
    lesser, greater = ops.minimum(asset, cash), ops.maximum(asset, cash)
    share, distance = value / lesser, log(greater / lesser)
    possible = (share > LEAST_VALUE) & (share < 1)
    share = ops.select(possible, share, 0.5)
    centred = share * ops.sqrt(lesser / greater)
    start = ops.maximum(centred * math.sqrt(2 * math.pi), distance / ops.sqrt(-2 * log(centred)))

    def refine(_: Value, deviation: Value, last_change: Value) -> Sequence[Value]:
        d1 = 0.5 * deviation - distance / deviation
        reached = normal_cdf(d1) - greater / lesser * normal_cdf(d1 - deviation)
        change = log(share / reached) * reached / normal_density(d1)
        return deviation + change, change

    found, _ = ops.loop(
        MOST_STEPS, [start, start], refine, condition=lambda _, at, change: change > 1e-9 * at
    )
    return ops.select(possible, found, math.nan)


def black_vega(asset: Value, cash: Value, deviation: Value, expiry: Value) -> Value:
    d1 = log(asset / cash) / deviation + 0.5 * deviation
    return asset * normal_density(d1) * ops.sqrt(expiry)
