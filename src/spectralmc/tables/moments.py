"""A date, a time of day, or both, as nanoseconds.

The time is split off here and the day left to dateutil, which would drop nanoseconds, would take
a browser's `GMT+0100` for west of Greenwich, and is too slow to see every row of a log.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Set
from datetime import date, datetime, timedelta
from fractions import Fraction
from typing import NamedTuple, final

from attrs import frozen

from spectralmc.tables.dates import LONGEST_DATE, day_readings, settled_day
from spectralmc.tables.zones import OFFSET, REGION, zone_of

SECOND = 1_000_000_000
_DAY_SECONDS = 86_400
_EPOCH = datetime(1970, 1, 1)

_CLOCK = re.compile(
    r"(?<![0-9])(?P<first>[0-9]{1,3}):(?P<second>[0-9]{1,2})(?::(?P<third>[0-9]{1,2}))?"
    r"(?:(?:[.,]|:(?=[0-9]{3}))(?P<fraction>[0-9]{1,18}))?(?![0-9:]| [0-9]+:)"
    r"(?: ?(?P<half>[AaPp])\.? ?[Mm]\b\.?)?"
    rf"(?: ?(?:(?P<offset>{OFFSET}|Z)(?: ?\(.*\)| ?\[.*\]| [A-Z]{{3,5}}| [+-][0-9]+)?"
    rf"|[(\[]?(?P<zone>{REGION}|[A-Z]{{1,5}}|z|utc)[)\]]?)(?=$| [0-9]{{4}}$))?"
)
"""After an offset, browsers, Java and Go name the zone too. `date` writes the year last."""
_WITHOUT_COLONS = re.compile(
    r"([0-9]{8}|[0-9]{1,4}[-/._](?:[0-9]{1,2}|[A-Za-z]{3})[-/._][0-9]{2,4})(?:[T_-]|,? )"
    r"([0-9]{2})([-._]?)([0-9]{2})\3([0-9]{2})(?![0-9])"
)
"""As in `20240531T143000`, `2024-05-31_14-30-00` and `31-MAY-24 02.30.00 PM`."""
_HALVES = {"上午": "AM", "午前": "AM", "오전": "AM", "下午": "PM", "午後": "PM", "오후": "PM"}
_HALF_FIRST = re.compile(rf"({'|'.join(_HALVES)}) ?([0-9:.]+)")
_ELAPSED_DAYS = re.compile(r"(-?[0-9]{1,6}) days?,? ?\+?")
"""As pandas and Python print a duration."""


@final
class Moment(NamedTuple):
    """The parts of a cell, of which either may be absent."""

    day: str
    clock: re.Match[str] | None

    @property
    def zone(self) -> str:
        return (self.clock["offset"] or self.clock["zone"] or "") if self.clock else ""


@final
@frozen(cache_hash=True)
class Notation:
    """What a column's name and its other cells say of how to read one."""

    orders: frozenset[str] = frozenset()
    zone: str = ""
    first_field: str = ""
    """Of a bare `14:30`: `h` or `m`."""


def moment_of(cell: str) -> Moment:
    if len(cell) > LONGEST_DATE:
        return Moment(cell, None)
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
        cell = _HALF_FIRST.sub(lambda found: f" {found[2]} {_HALVES[found[1]]}", cell)
    if cell.startswith("[") and cell.endswith("]"):
        cell = cell[1:-1]
    if packed := _WITHOUT_COLONS.match(cell):
        cell = f"{packed[1]} {packed[2]}:{packed[4]}:{packed[5]}{cell[packed.end() :]}"
    if (clock := _CLOCK.search(cell)) is None:
        return Moment(cell, None)
    return Moment(f"{cell[: clock.start()]} {cell[clock.end() :]}".strip(" ,/:_-"), clock)


def is_moment(cell: str) -> bool:
    """Whether it is a date or a time, and not a number too, as `20240531` is."""
    day, clock = moment_of(cell.strip())
    if clock is None:
        return not day.isdigit() and bool(day_readings(day))
    return not day or bool(day_readings(day) or _ELAPSED_DAYS.fullmatch(day))


def day_of(cell: str, orders: Set[str]) -> date:
    """As it is written, whatever time follows. May raise ValueError."""
    return settled_day(moment_of(cell).day, orders)


def nanoseconds_of(moment: Moment, notation: Notation) -> int:
    """Since 1970 in UTC, or since midnight if there is no day. May raise ValueError."""
    seconds, fraction = _time_of_day(moment, notation.first_field)
    if moment.day:
        seconds += _midnight(moment.day, notation)
    if zone := moment.zone or notation.zone:
        seconds -= _seconds_east(zone, seconds if moment.day else None)
    return seconds * SECOND + fraction


@functools.lru_cache(maxsize=256)
def _midnight(day: str, notation: Notation) -> int:
    if elapsed := _ELAPSED_DAYS.fullmatch(day):
        return int(elapsed[1]) * _DAY_SECONDS
    return (settled_day(day, notation.orders) - _EPOCH.date()).days * _DAY_SECONDS


def _time_of_day(moment: Moment, first_field: str) -> tuple[int, int]:
    """Seconds and nanoseconds. Without a day it may be a duration, and so pass 24 hours."""
    if moment.clock is None:
        return 0, 0
    first, second, third, digits, half = moment.clock.group(
        "first", "second", "third", "fraction", "half"
    )
    hours, minutes, seconds = int(first), int(second), int(third or 0)
    if third is None:
        begins_with_hours = bool(moment.day or half or moment.zone or first_field == "h")
        if digits and begins_with_hours:
            raise ValueError("has a fraction of a minute: write its seconds")
        if not (digits or begins_with_hours or first_field):
            raise ValueError("may be hours and minutes, or minutes and seconds: write all three")
        if not begins_with_hours:
            (hours, minutes), seconds = divmod(hours, 60), minutes
    is_late = hours > 12 if half else moment.day and (hours, minutes, seconds) > (24, 0, 0)
    if is_late or minutes > 59 or seconds > 59:
        raise ValueError("has no such time of day")
    if half:
        hours = hours % 12 + 12 * (half in "Pp")
    digits = (digits or "").ljust(9, "0")
    fraction = int(digits) if len(digits) == 9 else round(Fraction(f"0.{digits}") * SECOND)
    return (hours * 60 + minutes) * 60 + seconds, fraction


def _seconds_east(zone: str, local_seconds: int | None) -> int:
    rules = zone_of(zone)
    if (east := rules.utcoffset(None)) is None:
        if local_seconds is None or abs(local_seconds) * SECOND >= 1 << 63:
            raise ValueError(f"has no date on which to look up {zone}")
        local = _EPOCH + timedelta(seconds=local_seconds)
        east = rules.utcoffset(local)
        if east is None or east != rules.utcoffset(local.replace(fold=1)):
            raise ValueError(f"falls where the clocks change in {zone}: write its offset")
    return int(east.total_seconds())
