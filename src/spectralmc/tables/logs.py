"""Finding a table whose column names are not known beforehand, by where its numbers begin.

This reads recordings: CSV, and text with `#` comments and spaces between cells, as TUM's.
"""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from returns.result import Failure

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.tables.moments import is_moment
from spectralmc.tables.numbers import MISSING, readings
from spectralmc.tables.records import MOST_TITLE_ROWS, Layout, Row, first_rows, table_of
from spectralmc.tables.table import Table
from spectralmc.tables.text import encoding_of, opened, opening

TUM_COLUMNS = ["timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw"]

_DELIMITERS = ";\t|, "
"""In a tie the first wins: a comma may be a decimal mark, and a space mere padding."""
_SAMPLED_ROWS = 2 * MOST_TITLE_ROWS
_TIME_UNIT = re.compile(r"[\[(]?([mnuµ]?s|sec|seconds)[\])]?")
_UNIT = re.compile(rf"{_TIME_UNIT.pattern}|\[.*\]|\(.*\)|-|m|mm|rad|deg|°|%|\w+/s\S*")
_COMMENT = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?]|#{2,}[,;\t])')
"""What a spreadsheet saves for a cell in error begins no comment."""


def parse_log(data: bytes, source: str) -> Outcome[Table, InvalidInput]:
    """Columns without a header are named `column1` and so on, or as in a TUM trajectory."""
    encoding = encoding_of(data, source)
    if isinstance(encoding, Failure):
        return encoding
    lines = opening(data, encoding.unwrap())
    samples = {each: first_rows(_uncommented(lines), each, _SAMPLED_ROWS) for each in _DELIMITERS}
    fits = {each: _fit([row for _, row in rows]) for each, rows in samples.items()}
    if not fits[delimiter := max(fits, key=fits.__getitem__)]:
        return Failure(InvalidInput(source, "it has no row with a time and a value"))
    layout = _layout(lines, samples[delimiter], delimiter)
    text = opened(data, encoding.unwrap())
    return table_of(_uncommented(text) if b"#" in data else text, layout, source, len(data))


def _uncommented(lines: Iterable[str]) -> Iterator[str]:
    return ("\n" if "#" in line and _COMMENT.match(line) else line for line in lines)


def _is_number(cell: str) -> bool:
    return is_moment(cell) or (bool(readings(cell)) and not cell.endswith(","))


def _count_numbers(row: Row) -> int:
    return sum(map(_is_number, row))


def _fit(rows: Sequence[Row]) -> float:
    """The share of numbers among the cells of the rows that have both a number and a delimiter."""
    split = [row for row in rows if len(row) > 1 and any(map(_is_number, row))]
    filled = sum(cell.strip().lower() not in MISSING for row in split for cell in row)
    # A title may be split where the rows are not.
    return sum(map(_count_numbers, split)) / (filled + len(rows) - len(split)) if split else 0


def _layout(lines: Sequence[str], rows: Sequence[tuple[int, Row]], delimiter: str) -> Layout:
    """The header is the likeliest row or comment above the numbers. All below it must be data."""
    start = _first_of_data([row for _, row in rows])
    (first_line, first), above = rows[start], rows[:start]

    def layout(header: Row, line: int, last_line: int) -> Layout:
        return Layout(delimiter, [row for at, row in above if at < line], header, last_line)

    worded = [(line, row) for line, row in above if not _count_numbers(row)]
    if fitting := [each for each in worded if _fits(each[1], first)]:
        line, last = fitting[-1]
        if len(fitting) == 1 or not _are_units(last):
            return layout(last, line, line)
        header_line, (clock, *others) = fitting[-2]
        unit = _TIME_UNIT.fullmatch(last[0].strip())
        return layout([f"{clock} [{unit[1]}]" if unit else clock, *others], header_line, line)
    # A damaged first row must be refused as a row, and not pass for a title.
    begins = next((line for line, row in above if _is_number(row[0])), first_line)
    comments = [re.sub("# *", "", line, count=1) for line in lines[:begins] if _COMMENT.match(line)]
    for _, header in first_rows(comments[-1:], delimiter, 1):
        if len(header) == len(first) or _filled(header) == _filled(first):
            return layout(header, begins, begins - 1)
    # Even a header of another width counts, so that the rows which do not fit it are refused.
    for line, header in reversed(above):
        if _filled(header) > 1 and not _is_number(header[0]):
            return layout(header, line, line)
    is_tum = delimiter == " " and len(first) == len(TUM_COLUMNS)
    header = TUM_COLUMNS if is_tum else [f"column{number + 1}" for number in range(len(first))]
    return layout(header, begins, begins - 1)


def _first_of_data(rows: Sequence[Row]) -> int:
    """Titles may hold a few numbers, and a header many: `time,400,500`."""
    counts = list(map(_count_numbers, rows))
    if sum(_is_number(row[0]) for row in rows) >= sum(count > 1 for count in counts) / 2 > 0:
        counts = [0 if _is_word(row[0]) else n for row, n in zip(rows, counts, strict=True)]
    usual = statistics.median_low([count for count in counts if count > 1] or [max(counts)])
    return next(at for at, count in enumerate(counts) if count >= max(usual / 2, min(usual, 2)))


def _fits(header: Row, first: Row) -> bool:
    """A title that a spreadsheet has padded is as long as a row, but mostly empty."""
    return len(header) >= _filled(first) and _filled(header) >= max(_filled(first) - 1, 2)


def _is_word(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in MISSING


def _are_units(row: Row) -> bool:
    units = [_UNIT.fullmatch(cell.strip()) for cell in row]
    return bool(units[0]) or 2 * sum(map(bool, units)) > _filled(row)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
