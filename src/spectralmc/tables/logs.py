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
from spectralmc.tables.numbers import MISSING, readings
from spectralmc.tables.records import MOST_TITLE_ROWS, Layout, Row, first_rows, table_of
from spectralmc.tables.stamps import is_date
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
    return is_date(cell) or (bool(readings(cell)) and not cell.endswith(","))


def _count_numbers(row: Row) -> int:
    return sum(map(_is_number, row))


def _fit(rows: Sequence[Row]) -> float:
    """The share of numbers among the cells of the rows that have both a number and a delimiter."""
    split = [row for row in rows if len(row) > 1 and any(map(_is_number, row))]
    filled = sum(cell.strip().lower() not in MISSING for row in split for cell in row)
    # A title may be split where the rows are not.
    return sum(map(_count_numbers, split)) / (filled + len(rows) - len(split)) if split else 0


def _layout(lines: Sequence[str], rows: Sequence[tuple[int, Row]], delimiter: str) -> Layout:
    counts = [0 if _is_numbering(row) else _count_numbers(row) for _, row in rows]
    usual = statistics.median_low([count for count in counts if count > 1] or [max(counts)])
    start = next(at for at, count in enumerate(counts) if count >= max(usual / 2, min(usual, 2)))
    first_line, first = rows[start]
    above = [each for each, count in zip(rows[:start], counts, strict=False) if not count]
    named = [(line, row) for line, row in above if _can_name(row, first, delimiter)]
    if named:
        line, header = last_line, last = named[-1]
        if len(named) > 1 and len(named[-2][1]) == len(last) and _are_units(last):
            line, header = named[-2]
            if unit := _TIME_UNIT.fullmatch(last[0].strip()):
                header = [f"{header[0]} [{unit[1]}]", *header[1:]]
        return Layout(delimiter, [row for at, row in rows if at < line], header, last_line)
    # A damaged first row must be refused as a row, and not pass for a title.
    begins = next((line for line, row in rows[:start] if _is_number(row[0])), first_line)
    titles = [row for line, row in rows if line < begins]
    comments = [re.sub("# *", "", line, count=1) for line in lines[:begins] if _COMMENT.match(line)]
    for _, header in first_rows(comments[-1:], delimiter, 1):
        if _filled(header) == len(first) or len(header) == len(first):
            return Layout(delimiter, titles, header, begins - 1)
    is_tum = delimiter == " " and len(first) == len(TUM_COLUMNS)
    header = TUM_COLUMNS if is_tum else [f"column{number + 1}" for number in range(len(first))]
    return Layout(delimiter, titles, header, begins - 1)


def _can_name(row: Row, first: Row, delimiter: str) -> bool:
    """A header of another width still counts, so that the rows which do not fit it are refused."""
    return len(row) == len(first) if delimiter == " " else _filled(row) > 1


def _are_units(row: Row) -> bool:
    units = [_UNIT.fullmatch(cell.strip()) for cell in row]
    return bool(units[0]) or 2 * sum(map(bool, units)) > _filled(row)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_numbering(row: Row) -> bool:
    """Whether it is a header such as `time,0,1,2`."""
    numbered = row[1:] == [str(number) for number in range(len(row) - 1)]
    return numbered and row[0][:1].isalpha() and row[0].lower() not in MISSING
