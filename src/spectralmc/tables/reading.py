"""Finding the table in a file: its delimiter, its header among title rows, and its rows."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice

from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.tables.table import Table, column_key
from spectralmc.tables.text import decode

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 100


def parse_table(
    data: bytes, source: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Outcome[Table, InvalidInput]:
    """The table whose header has every `required` column. `source` names it in messages."""
    decoded = decode(data, source)
    if isinstance(decoded, Failure):
        return decoded
    text = decoded.unwrap()
    matched, delimiter, header_line, header = max(
        _possible_headers(text, required), key=lambda found: found[0], default=(0, ",", 0, [])
    )
    if not matched:
        return Failure(InvalidInput(source, f"no line names the columns {', '.join(required)}"))

    def refused(line: int, reason: str) -> Failure[InvalidInput]:
        return Failure(InvalidInput(f"{source}, line {line}", reason))

    keys = [column_key(name) for name in header]
    if missing := [name for name in required if name not in keys]:
        return refused(header_line, f"the header has no column {', '.join(missing)}")
    if repeated := [name for name in (*required, *optional) if keys.count(name) > 1]:
        return refused(header_line, f"the header has more than one column {', '.join(repeated)}")
    rows, lines = [], []
    try:
        for line, cells in _records(text, delimiter):
            if line <= header_line or cells == header:
                continue
            if len(cells) != len(header):
                if "".join(cells[len(header) :]).strip():
                    reason = f"the row has {len(cells)} cells, and the header {len(header)}"
                    return refused(line, f"{reason}: quote any cell that holds {delimiter!r}")
                cells = (cells + [""] * len(header))[: len(header)]
            rows.append(cells)
            lines.append(line)
    except _Malformed as malformed:
        return refused(*malformed.args)
    return Success(Table(source, header, rows, lines, delimiter))


class _Malformed(Exception):
    """Arguments: the line, and the reason."""


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it begins."""
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from io.StringIO(text, newline=None)
        ended = True

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # Only an open quotation makes the reader look past the last line for more of a row.
            if ended:
                raise _Malformed(line, "a quotation mark is never closed")
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Malformed(line, f"{error}: is a quotation mark never closed?") from error


def _possible_headers(
    text: str, required: Sequence[str]
) -> Iterator[tuple[int, str, int, list[str]]]:
    """The first rows under each delimiter, after the count of required columns that they name."""
    opening = text[: 1 << 20]
    for delimiter in DELIMITERS:
        try:
            for line, cells in islice(_records(opening, delimiter), MOST_TITLE_ROWS + 1):
                yield len(set(required) & set(map(column_key, cells))), delimiter, line, cells
        except _Malformed:
            continue  # perhaps not the file's delimiter; if it is, reading the rows reports this
