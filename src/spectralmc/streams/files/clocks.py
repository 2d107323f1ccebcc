"""A recording's times: which columns hold them, and in what unit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from attrs import frozen

from effects.errors import InvalidInput
from effects.program import Steps, fail, program
from spectralmc.streams.files.columns import Columns
from spectralmc.streams.files.dates import dated_stamps, dates_and_times
from spectralmc.streams.files.settings import StreamSettings
from spectralmc.streams.files.subseconds import with_subseconds
from spectralmc.streams.files.units import time_unit_of
from spectralmc.streams.times import SECOND, Times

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
    if dated := dates_and_times(file, column):
        clock = Clock(dated[0], "ns", (yield from dated_stamps(dated[1], settings.date_order)))
    else:
        clock = yield from _of_numbers(file, column, settings.time_unit, otherwise, source)
    if dated or clock.unit == "s":
        finer = yield from with_subseconds(file, clock.columns, clock.stamps, settings, source)
        if finer:
            return Clock([*clock.columns, finer[0]], "ns", finer[1])
    return clock


@program
def _of_numbers(
    file: Columns, column: int, setting: str | None, otherwise: str | None, source: str
) -> Steps[Clock, InvalidInput]:
    name = file.names[column]
    stated = yield from time_unit_of(file, column, setting, otherwise, source)
    unit = stated or "s"
    stamps = yield from file.times(column, unit)
    is_serial = "date" in name.lower() and len(stamps) and int(stamps[0]) in _SPREADSHEET_DAYS
    if stated is None and is_serial:
        reason = f"{name} may be in a spreadsheet's days: save it as dates, or give --time-unit"
        yield from fail(InvalidInput(source, reason))
    return Clock([column], unit, stamps, file.rounding(column, unit))
