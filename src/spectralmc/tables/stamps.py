"""Time stamps as integer nanoseconds. They never pass through a float."""

from __future__ import annotations

import re
from collections.abc import Set
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from spectralmc.tables.chunks import BETWEEN, holds_only
from spectralmc.tables.numbers import quoted, readings, settled, why_unreadable

NANOSECONDS_IN = {"s": 1_000_000_000, "ms": 1_000_000, "us": 1_000, "ns": 1}

_DATE = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2})(?:[.,]([0-9]{1,18}))?"
    r" ?(Z|UTC|[+-][0-9]{2}:?[0-9]{2})?"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BARE_MARK = re.compile(r"[.,](?![0-9])")


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell.strip()) is not None


def plain_stamps(chunk: str, unit: str, mark: str) -> NDArray[np.int64] | None:
    """Whole numbers, or decimals that need no rounding. None if any cell is something else."""
    digits, cells = str(NANOSECONDS_IN[unit]).count("0"), chunk.split(BETWEEN)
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
        return np.fromiter(map(int, written), np.int64, len(written))
    except (ValueError, OverflowError):
        return None


def stamp(cell: str, unit: str, marks: Set[str]) -> int:
    """A number of `unit`, or an ISO 8601 time, to the nearest nanosecond. May raise ValueError."""
    if date := _DATE.fullmatch(cell):
        zone = (date[3] or "Z").replace("UTC", "Z")
        try:
            seconds = (datetime.fromisoformat(date[1] + zone) - _EPOCH) // timedelta(seconds=1)
        except ValueError as error:
            raise ValueError(f"{quoted(cell)} is no date: {error}") from None
        nanoseconds = round((seconds + Fraction(f"0.{date[2] or 0}")) * NANOSECONDS_IN["s"])
    elif (number := settled(readings(cell), marks)) is not None:
        nanoseconds = round(Fraction(number) * NANOSECONDS_IN[unit])
    elif cell and not readings(cell):
        raise ValueError(
            f"{quoted(cell)} is neither a finite number nor like 2024-05-31T14:30:00.25"
        )
    else:
        raise ValueError(why_unreadable(cell))
    if abs(nanoseconds) >= 1 << 63:
        hint = "" if date else f": is its unit {unit}?"
        raise ValueError(f"{quoted(cell)} does not fit int64 nanoseconds{hint}")
    return nanoseconds
