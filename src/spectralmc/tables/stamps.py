"""Time stamps as integer nanoseconds. They never pass through a float."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from spectralmc.tables.chunks import BETWEEN, holds_only
from spectralmc.tables.dates import day_readings, order_in, orders_shown
from spectralmc.tables.moments import SECOND, Notation, moment_of, nanoseconds_of
from spectralmc.tables.numbers import quoted, readings, settled, why_unreadable
from spectralmc.tables.zones import zone_in

NANOSECONDS_IN = {
    "s": SECOND,
    "ms": 1_000_000,
    "us": 1_000,
    "ns": 1,
    "min": 60 * SECOND,
    "h": 3_600 * SECOND,
    "d": 86_400 * SECOND,
}

_BARE_MARK = re.compile(r"[.,](?![0-9])")
_UNSTATED = Notation()
_YEAR_NOT_FIRST = re.compile(r"(?<![0-9])[0-9]{1,2}([-/._]) ?[0-9]{1,2}\1 ?[0-9]")
"""Only a chunk with such a date has to be searched for the order of day and month."""
_FIRST_FIELD = re.compile(r"(?<![a-z])(?:h(?=h?:m)|m(?=(?:m|in)?:s))")


def notation_of(name: str, chunks: Sequence[str], order: str | None) -> Notation:
    """Of a column of dates or times. `order` overrides what its name and its cells show."""
    unclear = filter(_YEAR_NOT_FIRST.search, chunks)
    days = (moment_of(cell.strip()).day for chunk in unclear for cell in chunk.split(BETWEEN))
    order, field = order or order_in(name), _FIRST_FIELD.search(name.lower())
    orders = frozenset([order] if order else orders_shown(days))
    return Notation(orders, zone_in(name), field[0] if field else "")


def plain_stamps(chunk: str, unit: str, mark: str) -> NDArray[np.int64] | None:
    """Whole numbers, or decimals that need no rounding. None if any cell is something else."""
    scale, cells = str(NANOSECONDS_IN[unit]), chunk.split(BETWEEN)
    factor = scale.rstrip("0")
    digits = len(scale) - len(factor)
    if not holds_only(chunk, f"0123456789{mark}{BETWEEN}".encode()):
        return None
    if "" in cells or _BARE_MARK.search(chunk):
        return None
    if mark not in chunk:
        zeros = "0" * digits
        written = [cell + zeros for cell in cells]
    elif re.search(f"[{mark}][0-9]{{{digits + 1}}}", chunk):
        return None
    else:
        parts = (cell.partition(mark) for cell in cells)
        written = [whole + fraction.ljust(digits, "0") for whole, _, fraction in parts]
    try:
        numbers = map(int, written) if factor == "1" else (int(n) * int(factor) for n in written)
        return np.fromiter(numbers, np.int64, len(written))
    except (ValueError, OverflowError):
        return None


def stamp(cell: str, unit: str, marks: Set[str], notation: Notation = _UNSTATED) -> int:
    """A number of `unit`, a date or a time, to the nearest nanosecond. May raise ValueError."""
    found = {} if ":" in cell else readings(cell)
    if (number := settled(found, marks)) is not None:
        nanoseconds = round(Fraction(number) * NANOSECONDS_IN[unit])
    elif found or not cell:
        raise ValueError(why_unreadable(cell))
    elif (moment := moment_of(cell)).clock or day_readings(moment.day):
        try:
            nanoseconds = nanoseconds_of(moment, notation)
        except ValueError as error:
            raise ValueError(f"{quoted(cell)} {error}") from None
    else:
        raise ValueError(
            f"{quoted(cell)} is neither a finite number nor like 2024-05-31T14:30:00.25"
        )
    if abs(nanoseconds) >= 1 << 63:
        hint = f": is its unit {unit}?" if found else ""
        raise ValueError(f"{quoted(cell)} does not fit int64 nanoseconds{hint}")
    return nanoseconds
