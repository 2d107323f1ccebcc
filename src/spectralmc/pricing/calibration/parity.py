"""The forward and the discount factor that put-call parity implies: C - P = D (F - K)."""

from __future__ import annotations

import numpy as np

from spectralmc.pricing.valuation.sums import median, total
from spectralmc.tables.table import Column

LEAST_PAIRS = 3
ROUNDS = 12
DISCOUNTS = (0.1, 1.5)
"""Outside these, the quotes are not those of one European expiry."""


def forward_and_discount(
    strikes: Column, differences: Column, spreads: Column
) -> tuple[float, float] | None:
    """A line through the calls less the puts, at distinct strikes in rising order.

    It starts from medians, and then weights each pair by how narrow it is and how near the line,
    so that stale quotes have next to no say.
    """
    if len(strikes) < LEAST_PAIRS:
        return None
    half = len(strikes) // 2
    rises, runs = (each[half:] - each[:-half] for each in (differences, strikes))
    discount = -median(rises / runs)
    asset = median(differences + discount * strikes)
    for _ in range(ROUNDS):
        misses = differences - (asset - discount * strikes)
        floor = max(median(abs(misses)), 1e-12 * median(strikes))
        weights = 1 / (np.square(0.5 * spreads) + np.square(misses) + floor * floor)
        weights /= total(weights)
        centre, level = total(weights * strikes), total(weights * differences)
        offsets = strikes - centre
        discount = -total(weights * offsets * (differences - level)) / total(
            weights * offsets * offsets
        )
        asset = level + discount * centre
    plausible = DISCOUNTS[0] < discount < DISCOUNTS[1] and asset > 0
    return (asset / discount, discount) if plausible else None
