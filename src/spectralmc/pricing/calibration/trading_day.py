"""The day of a chain's quotes, from the title lines of its file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.tables import Table
from spectralmc.tables.dates import LONGEST_DATE, day_readings, orders_shown
from spectralmc.tables.moments import SECOND, Notation, day_of, moment_of, nanoseconds_of
from spectralmc.tables.zones import zone_of

_FRIDAY = 4
_LABEL = re.compile(
    r"(?:(?:^|,)\W*(?:(?:quote|trade|trading|valuation|pricing|data)[ _-]?)?date|\bdate(?=:)"
    r"|\bas[ _-]?of(?:[ _-]?date)?|\bquoted(?: on| at)?)\b\W*",
    re.IGNORECASE,
)
_OTHER_DATE = re.compile(r"(exp\w*|matur\w*|settle\w*|deliver\w*)\W*$", re.IGNORECASE)


def trading_day(table: Table, is_export: bool) -> Outcome[date, InvalidInput]:
    """A file that was made at a weekend holds Friday's closing quotes."""
    days = set()
    for text in _dates_in_titles(table, is_export):
        try:
            days.add(_day(text, is_export))
        except ValueError:
            reason = f"the title's date, {text!r}, has more than one reading: give --date"
            return Failure(InvalidInput(table.source, reason))
    if len(days) != 1:
        lack = "the title lines have different dates" if days else "no title line has a date"
        return Failure(InvalidInput(table.source, f"{lack}: give --date"))
    made = days.pop()
    return Success(made - timedelta(max(made.weekday() - _FRIDAY, 0)))


def _dates_in_titles(table: Table, is_export: bool) -> list[str]:
    """Those after a label such as `Date:`. In older exports one starts a line, without a label."""
    lines = [", ".join(filter(None, map(str.strip, row))) for row in table.titles]
    labelled = [
        line[label.end() :]
        for line in lines
        for label in _LABEL.finditer(line)
        if not _OTHER_DATE.search(line[max(label.start() - 20, 0) : label.start()])
    ]
    return list(_leading_dates(labelled)) or list(_leading_dates(lines if is_export else []))


def _leading_dates(texts: list[str]) -> Iterator[str]:
    """Of each text, the longest run of words at its start that is a date."""
    for text in texts:
        ends = [word.end() for word in re.finditer(r"[^\s,;]+", text) if word.end() <= LONGEST_DATE]
        runs = (text[:end].rstrip(".") for end in reversed(ends))
        if found := next((run for run in runs if day_readings(moment_of(run).day)), None):
            yield found


def _day(text: str, is_export: bool) -> date:
    """An export's title may be in the browser's zone, which can be a day ahead of the exchange."""
    moment = moment_of(text)
    orders = orders_shown([moment.day])
    written = day_of(text, orders)
    if is_export and moment.zone:
        with suppress(ValueError, OverflowError):  # as for CST, which is not ahead of Chicago
            elapsed = timedelta(
                seconds=nanoseconds_of(moment, Notation(frozenset(orders))) // SECOND
            )
            made = datetime(1970, 1, 1, tzinfo=UTC) + elapsed
            return min(written, made.astimezone(zone_of("America/New_York")).date())
    return written
