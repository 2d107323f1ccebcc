"""Times that a recording writes as dates or as times of day, in one column or in several."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from attrs import evolve
from returns.result import Failure

from effects.errors import InvalidInput
from effects.program import Steps, fail, program
from spectralmc.streams.files.columns import Columns
from spectralmc.streams.times import Times, refuse_any
from spectralmc.tables import Table
from spectralmc.tables.chunks import BETWEEN
from spectralmc.tables.dates import ORDER_ADVICE, day_readings
from spectralmc.tables.moments import moment_of
from spectralmc.tables.numbers import quoted, readings
from spectralmc.tables.stamps import NANOSECONDS_IN
from spectralmc.tables.time_names import is_probably_time, may_be_time

_DAY = NANOSECONDS_IN["d"]
_LONGEST_PAUSE_AT_MIDNIGHT = NANOSECONDS_IN["h"]
"""A time of day that falls further behind the previous one may just be out of order."""


def dates_and_times(file: Columns, column: int) -> tuple[list[int], Table] | None:
    """The column as text, if it is no number. A date and a time of day in two are joined."""
    if not (own := file.text(column)):
        return None
    if (kind := _kind(own)) is not None:
        for at in _partners(file.names, column, kind == "time" or _starts_with_repeats(own)):
            if (other := file.text(at)) and {kind, _kind(other)} == {"day", "time"}:
                if kind == "day":
                    return _with_half_of_day(file, [column, at], own.joined(other))
                return _with_half_of_day(file, [at, column], other.joined(own))
    return None if readings(own.first(0)) else _with_half_of_day(file, [column], own)


@program
def dated_stamps(table: Table, order: str | None) -> Steps[Times, InvalidInput]:
    """Bare times of day run on past midnight."""
    read = table.nanoseconds(0, "ns", order)
    if isinstance(read, Failure):
        yield from fail(_with_setting(read.failure()))
    stamps = read.unwrap()
    if _kind(table) != "time" or np.ptp(stamps) >= _DAY:
        return stamps
    steps = np.diff(stamps, prepend=stamps[0])
    midnights = steps + _DAY <= _LONGEST_PAUSE_AT_MIDNIGHT
    yield from refuse_any(
        (steps < 0) & ~midnights,
        lambda row, reason: table.fault(row, 0, reason),
        lambda row: (
            f"{quoted(table.texts(0)[row])} is before the previous time: sort the rows, or give "
            "each its date if midnight has passed"
        ),
    )
    return stamps + _DAY * np.cumsum(midnights)


def _with_half_of_day(file: Columns, columns: list[int], table: Table) -> tuple[list[int], Table]:
    """Splitting at spaces gives AM and PM a column of their own."""
    after, clock = columns[-1] + 1, moment_of(table.first(0)).clock
    if clock and clock.lastgroup in ("second", "third", "fraction") and after < len(file.names):
        half = file.text(after)
        is_twelve_hours = int(clock["first"]) in range(1, 13)
        if half and is_twelve_hours and half.first(0).upper() in ("AM", "PM"):
            return [*columns, after], table.joined(half)
    return columns, table


def _partners(names: Sequence[str], column: int, is_incomplete: bool) -> list[int]:
    """The nearest first. Beside one date a row, a `lap_time` is not the time of day."""
    is_named = may_be_time if is_incomplete else is_probably_time
    found = [at for at, name in enumerate(names) if is_named(name) or name == f"column{at + 1}"]
    return sorted(found, key=lambda at: (abs(at - column), at < column))


def _starts_with_repeats(column: Table) -> bool:
    cells = column.chunks(0)[0].split(BETWEEN)
    return len(set(cells)) < len(cells)


def _kind(column: Table) -> str | None:
    day, clock = moment_of(column.first(0))
    if clock is None:
        return "day" if day_readings(day) else None
    return None if day else "time"


def _with_setting(error: InvalidInput) -> InvalidInput:
    advice = f"{ORDER_ADVICE}, or as date_order in --settings"
    return evolve(error, reason=error.reason.replace(ORDER_ADVICE, advice))
