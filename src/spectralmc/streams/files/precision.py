"""Stamps that were `float32` before they were printed, as their digits show.

Each is then a `float32` to its last digit. An exact decimal with more digits than that type holds
is so only by chance.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from spectralmc.streams.times import Times, rounding_of
from spectralmc.tables.chunks import BETWEEN, Column, holds_only
from spectralmc.tables.stamps import NANOSECONDS_IN

_FEWEST_BITS = 6
"""Of coincidence, over all stamps."""
_FEWEST_STEPS = 16
"""In the usual interval. Stamps that are closer, such as 300000.03125, are exact if they fit."""


def printed_rounding(chunks: Sequence[str], unit: str) -> Times | None:
    """As `rounding_of`, with what printing has added. The cells must be valid stamps."""
    if not all(holds_only(chunk, b"0123456789.,eE+- \0") for chunk in chunks):
        return None
    # A few chunks settle it for most columns, which spares them the reading of every digit.
    if _float32_stamps(chunks[:: max(len(chunks) // 2, 1)]) is None:
        return None
    if (printed := _float32_stamps(chunks)) is None:
        return None
    floats = printed.astype(np.float32)
    added = np.ceil(abs(printed - floats) * NANOSECONDS_IN[unit]).astype(np.int64)
    rounding: Times = added + np.asarray(rounding_of(floats, unit))
    return rounding


def _float32_stamps(chunks: Sequence[str]) -> Column | None:
    try:
        cells = [Decimal(cell) for each in chunks for cell in each.replace(",", ".").split(BETWEEN)]
    except ArithmeticError:  # their digits are grouped
        return None
    printed = np.array(cells, np.float64)
    floats = printed.astype(np.float32)
    last_digit = np.array([float(f"1e{cell.as_tuple().exponent}") for cell in cells])
    leeway = last_digit + 2 * np.spacing(abs(printed))
    if len(cells) < 2 or (abs(printed - floats) > leeway / 2).any():
        return None
    step = np.spacing(abs(floats)).astype(np.float64)
    # Whole numbers and short binary fractions are float32 whatever they came from.
    telling = (floats % 1 != 0) & (floats.view(np.uint32) % 256 != 0) & (step > leeway)
    telling[1:] &= printed[1:] != printed[:-1]
    bits = (np.frexp(step[telling] / leeway[telling])[1] - 0.5).sum()
    uses_last_bit = (floats.view(np.uint32)[telling] % 2).any()
    are_apart = np.median(np.diff(printed) - _FEWEST_STEPS * step[1:]) >= 0
    return printed if bits >= _FEWEST_BITS and uses_last_bit and are_apart else None
