"""Which of a recording's first rows is its header, which its units, and where its data begin."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from typing import TypeAlias

from spectralmc.tables.moments import is_moment
from spectralmc.tables.numbers import NO_NUMBER
from spectralmc.tables.omissions import is_number, is_value, kind_of, resembles
from spectralmc.tables.records import Layout, Row
from spectralmc.tables.time_names import is_probably_time, may_be_time, time_position
from spectralmc.tables.time_units import is_time_unit, unit_in_name

TUM_COLUMNS = ["timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw"]

Rows: TypeAlias = Sequence[tuple[int, Row]]
"""Each after its line."""

_SECONDS = re.compile(r"[\[(]?([mnuµ]?s|sec|seconds)[\])]?")
_UNIT = re.compile(rf"{_SECONDS.pattern}|\[.*\]|\(.*\)|-|m|mm|rad|deg|°|%|\w+/s\S*")
_LABEL = re.compile(r"^\s*(units?\b\W*|in )", re.IGNORECASE)
_CALENDAR_LABEL = re.compile("(Day|Week|Month|Year):?")
"""As in the title `Day,Monday`."""
_DATE_PATTERN = re.compile(r"\W*(yy|mm|dd|hh)[ymdhsftz0\W]{3,}", re.IGNORECASE)


def first_of_data(rows: Sequence[Row]) -> int:
    """Titles may hold a few numbers or dates, and a header many: `time,400,500`."""
    kinds = [list(map(kind_of, row)) for row in rows]
    # A date is a value only in a column that goes on to have such dates.
    usual_kinds = {
        each for row in kinds[max(len(rows) // 2, len(rows) - 3) :] for each in enumerate(row)
    }
    values = [
        [
            kind == "number" or bool(kind and (at, kind) in usual_kinds)
            for at, kind in enumerate(row)
        ]
        for row in kinds
    ]
    counts = list(map(sum, values))
    if sum(row[0] for row in values) >= sum(count > 1 for count in counts) / 2 > 0:
        counts = [0 if _is_word(row[0]) else n for row, n in zip(rows, counts, strict=True)]
    usual = statistics.median_low([count for count in counts if count > 1] or [max(counts)])
    enough = [at for at, count in enumerate(counts) if count >= max(usual / 2, min(usual, 2))]
    named = (at for at, row in enumerate(rows) if not counts[at] and _names_time(row))
    if (header := next(named, None)) is None:
        return enough[0]
    below = next((at for at in enough if at > header), enough[0])
    # What is above a header is a title, unless it is shaped just as what is below.
    is_title = kinds[below] not in kinds[:header]
    return below if is_title and _fits(rows[header], rows[below]) else enough[0]


def layout_of(above: Rows, comments: Rows, first_line: int, first: Row, delimiter: str) -> Layout:
    """The header is the likeliest row or comment above the numbers. All below it must be data."""
    # A damaged first row must be refused as a row, and not pass for a title.
    begins = next((line for line, row in above if _is_damaged(row, first)), first_line)
    comments = [(line, row) for line, row in comments if not _is_commented_out(row, first)]
    line = _header_line(above, [each for each in comments if each[0] < begins], first)
    heads = dict(sorted([*above, *comments]))
    if line is None:
        is_tum = delimiter == " " and len(first) == len(TUM_COLUMNS)
        header = TUM_COLUMNS if is_tum else [f"column{at + 1}" for at in range(len(first))]
        return Layout(delimiter, [each for each in above if each[0] < begins], header, begins - 1)
    line, units_line, last_line = _with_units(heads, line, dict(comments), first)
    last_line = max(last_line, begins - 1) if line in dict(comments) else last_line
    header, units = heads[line], heads.get(units_line, [])
    if units and not unit_in_name(header[0]) and (unit := _SECONDS.fullmatch(units[0].strip())):
        header = [f"{header[0]} [{unit[1]}]", *header[1:]]
    units = [_LABEL.sub("", cell).strip() for cell in units]
    if delimiter == " " and len(header) == len(first) - 1 and _has_date_and_time(first):
        header, units = ["date", *header], ["", *units]
    titles = [(at, row) for at, row in above if at <= last_line and at not in (line, units_line)]
    return Layout(delimiter, titles, header, last_line, units)


def _header_line(above: Rows, comments: Rows, first: Row) -> int | None:
    worded = [(line, row) for line, row in above if not any(map(is_value, row))]
    if fitting := [line for line, row in worded if _fits(row, first)]:
        return fitting[-1]
    for line, header in comments[-1:]:
        width = len(header) + (_has_date_and_time(first) and _names_time(header))
        if len(first) in (len(header), width) or _filled(header) == _filled(first):
            return line
    # Even a header of another width counts, so that the rows which do not fit it are refused.
    others = (line for line, row in reversed(above) if _filled(row) > 1 and not is_value(row[0]))
    return next(others, None)


def _with_units(
    heads: dict[int, Row], likeliest: int, comments: dict[int, Row], first: Row
) -> tuple[int, int, int]:
    """The lines of the names, of the units or else 0, and of the last row that is no data."""
    row = heads[likeliest]
    alike = [at for at in heads if at not in comments or len(heads[at]) == len(row)]
    before = [at for at in alike if at < likeliest and _fits(heads[at], first)]
    if len(set(row)) == len(row):  # else it is no header itself, as `second,Volt,Volt` is not
        before = [at for at in before if _may_be_names(heads[at])]
    if likeliest not in comments:
        before = [at for at in before if at not in comments or _is_about_columns(heads[at])]
    after = [at for at in alike if at > likeliest]
    is_next = bool(before) and not any(before[-1] < at < likeliest for at in alike)
    if before and _are_units(row, heads[before[-1]], is_next and likeliest not in comments):
        # A row such as Campbell Scientific's `,,Avg,Smp` may follow.
        further = [at for at in after[:1] if not any(map(is_value, heads[at]))]
        return before[-1], likeliest, max([likeliest, *further])
    if after and _are_units(heads[after[0]], row, False):
        return likeliest, after[0], after[0]
    # A row of types may follow that of units.
    if len(before) > 1 and not _names_time(row):
        names, units = before[-2:]
        if _times_unit(heads[units], heads[names]):
            return names, units, likeliest
    above = heads[before[-1]] if before else [""]
    is_title = _names_time(above) or _CALENDAR_LABEL.fullmatch(above[0].strip())
    is_above = not is_title and _times_unit(above, row)
    return likeliest, before[-1] if is_above else 0, likeliest


def _are_units(row: Row, header: Row, by_elimination: bool) -> bool:
    """`by_elimination`: whether it is enough that the header names the time and this does not."""
    units = [_UNIT.fullmatch(cell.strip()) for cell in row]
    if units[0] or 2 * sum(map(bool, units)) > _filled(row):
        return True
    if [cell.strip() for cell in row[:2]] == ["TS", "RN"]:  # Campbell Scientific's
        return True
    is_nameless = by_elimination and not any(map(may_be_time, row))
    names_clock = any(is_probably_time(name) and "date" not in name.lower() for name in header)
    return not _names_time(row) and (_times_unit(row, header) or (is_nameless and names_clock))


def _times_unit(row: Row, header: Row) -> bool:
    """Whether the row has a unit of time in the header's column of times."""
    at = time_position(header) or 0
    cell = _LABEL.sub("", row[at]) if at < len(row) else ""
    return bool(is_time_unit(cell) or _DATE_PATTERN.fullmatch(cell))


def _names_time(row: Row) -> bool:
    return any(map(is_probably_time, row))


def _is_about_columns(comment: Row) -> bool:
    label = _LABEL.match(comment[0])
    return _names_time(comment) or bool(label and is_time_unit(comment[0][label.end() :]))


def _may_be_names(row: Row) -> bool:
    """As `time,400,500` may, and `Rate,100` may not."""
    return not any(map(is_moment, row)) and (_names_time(row) or not any(map(is_number, row)))


def _has_date_and_time(row: Row) -> bool:
    return list(map(kind_of, row[:2])) == ["day", "time"]


def _is_damaged(row: Row, first: Row) -> bool:
    """A date on its own is a title."""
    kind = kind_of(row[0])
    is_alike = kind == kind_of(first[0]) != "" and (kind != "day" or _filled(row) > 1)
    return kind == "number" or is_alike


def _is_commented_out(row: Row, first: Row) -> bool:
    return is_value(row[0]) and resembles(row, first)


def _fits(header: Row, first: Row) -> bool:
    """A title that a spreadsheet has padded is as long as a row, but mostly empty."""
    return len(header) >= _filled(first) and _filled(header) >= max(_filled(first) - 1, 2)


def _is_word(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in NO_NUMBER and not is_moment(cell)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
