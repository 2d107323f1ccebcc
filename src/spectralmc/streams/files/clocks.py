"""A recording's times: which columns hold them, and in what unit."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import final

import numpy as np
from attrs import evolve, frozen
from returns.result import Failure

from effects.errors import InvalidInput
from effects.process import Warn
from effects.program import Steps, fail, program
from spectralmc.streams.files.columns import Columns
from spectralmc.streams.files.settings import StreamSettings
from spectralmc.streams.times import SECOND, Times
from spectralmc.tables import Table
from spectralmc.tables.chunks import BETWEEN
from spectralmc.tables.dates import ORDER_ADVICE, day_readings
from spectralmc.tables.moments import moment_of
from spectralmc.tables.numbers import readings
from spectralmc.tables.stamps import NANOSECONDS_IN
from spectralmc.tables.time_names import is_probably_time, may_be_time
from spectralmc.tables.time_units import (
    StatedUnit,
    unit_in_cell,
    unit_in_name,
    unit_in_titles,
    words_of,
)

_UNITS = ", ".join(NANOSECONDS_IN)
_WHOLE_SECONDS = re.compile(r"(|.*[\W_])(secs?|seconds)", re.IGNORECASE)
_REMAINDERS = dict.fromkeys(("nanosec", "nsec", "nsecs", "nanos", "nanoseconds"), "ns") | {
    "usec": "us",
    "usecs": "us",
}
_SPREADSHEET_DAYS = range(20_000 * SECOND, 80_000 * SECOND)
"""The serial numbers of 1954 to 2119, if they are read as seconds."""


@final
@frozen(eq=False)
class Clock:
    columns: Sequence[int]
    unit: str
    stamps: Times
    rounding: Times | None = None
    """As in `Episodes`."""


@program
def read_clock(
    file: Columns, column: int, settings: StreamSettings, otherwise: str | None, source: str
) -> Steps[Clock, InvalidInput]:
    """`otherwise` is the unit for a file that neither has one nor is given one by its settings."""
    if dated := _dates_and_times(file, column):
        columns, table = dated
        read = table.nanoseconds(0, "ns", settings.date_order)
        if isinstance(read, Failure):
            yield from fail(_with_setting(read.failure()))
        return Clock(columns, "ns", read.unwrap())
    name = file.names[column]
    stated = yield from _unit(file, column, settings.time_unit, otherwise, source)
    unit = stated or "s"
    stamps = yield from file.times(column, unit)
    is_serial = "date" in name.lower() and len(stamps) and int(stamps[0]) in _SPREADSHEET_DAYS
    if stated is None and is_serial:
        reason = f"{name} may be in a spreadsheet's days: save it as dates, or give --time-unit"
        yield from fail(InvalidInput(source, reason))
    if (
        unit == "s"
        and (remainder := _remainder(file.names, column))
        and not (stamps % SECOND).any()
    ):
        (parts,) = yield from file.numbers(remainder[:1])
        parts = parts * NANOSECONDS_IN[remainder[1]]
        if ((parts >= 0) & (parts < SECOND)).all():
            return Clock([column, remainder[0]], "ns", stamps + parts.astype(np.int64))
    return Clock([column], unit, stamps, file.rounding(column, unit))


@program
def _unit(
    file: Columns, column: int, setting: str | None, otherwise: str | None, source: str
) -> Steps[str | None, InvalidInput]:
    """None if nothing states it, and the stamps have decimals as seconds do."""
    name, stated = file.names[column], _stated(file, column)
    if stated and stated.unit in NANOSECONDS_IN:
        if (given := setting or otherwise) not in (None, stated.unit):
            outcome = ", and the settings prevail" * bool(setting)
            yield from Warn(
                f"{source}: the file gives {name} in {stated.unit}, not {given}{outcome}"
            )
        return setting or stated.unit
    if stated and not setting and stated.unit == "unsupported":
        reason = f"the unit in {stated.text!r} is none of {_UNITS}: convert the times to one"
        yield from fail(InvalidInput(source, reason))
    if not (setting or otherwise) and (stated or not file.has_fractions(column)):
        lack = f"{stated.text!r} does not settle" if stated else "nothing says"
        reason = f"{lack} what unit {name} is in: give --time-unit, as one of {_UNITS}"
        yield from fail(InvalidInput(source, reason))
    return setting or otherwise


def _stated(file: Columns, column: int) -> StatedUnit | None:
    name, own = file.names[column], file.own_unit(column)
    cells = [file.unit_cell(column), *_units_by_row(file)]
    found = [each for each in (unit_in_name(name), *map(unit_in_cell, cells)) if each]
    definite = [each for each in found if each.unit != "unclear"]
    if own and (not file.holds_numbers(column) or all(e.unit != "unsupported" for e in found)):
        # TUM's format gives way to a comment that says otherwise.
        return (own == "s" and unit_in_titles(file.titles)) or StatedUnit(name, own)
    if len({each.unit for each in definite}) > 1:
        return StatedUnit(" and ".join(each.text for each in definite), "unclear")
    return next(iter(definite), None) or unit_in_titles(file.titles) or next(iter(found), None)


def _units_by_row(file: Columns) -> list[str]:
    """The first few distinct cells of a column `time_unit`."""
    named = [
        at for at, name in enumerate(file.names) if re.fullmatch("time units?", words_of(name))
    ]
    texts = file.text(named[0]) if named else None
    return sorted(set(texts.texts(0)))[: len(NANOSECONDS_IN)] if texts else []


def _dates_and_times(file: Columns, column: int) -> tuple[list[int], Table] | None:
    """The column as text, if it is no number. A date and a time of day in two are joined."""
    if not (own := file.text(column)):
        return None
    if (kind := _kind(own)) is not None:
        for at in _partners(file.names, column, kind == "time" or _starts_with_repeats(own)):
            if (other := file.text(at)) and {kind, _kind(other)} == {"day", "time"}:
                if kind == "day":
                    return [column, at], own.joined(other)
                return [at, column], other.joined(own)
    return None if readings(own.first(0)) else ([column], own)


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


def _remainder(names: Sequence[str], column: int) -> tuple[int, str] | None:
    """The column that goes on from whole seconds, as ROS's `stamp.nanosec` does, and its unit."""
    if whole := _WHOLE_SECONDS.fullmatch(names[column]):
        units = {whole[1].lower() + ending: unit for ending, unit in _REMAINDERS.items()}
        for at, name in enumerate(map(str.lower, names)):
            if name in units:
                return at, units[name]
    return None


def _with_setting(error: InvalidInput) -> InvalidInput:
    advice = f"{ORDER_ADVICE}, or as date_order in --settings"
    return evolve(error, reason=error.reason.replace(ORDER_ADVICE, advice))
