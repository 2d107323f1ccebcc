"""A recording's lines that start with `#`: comments, or rows whose label does."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import final

from attrs import field, frozen

from spectralmc.tables.omissions import is_value, resembles, warning
from spectralmc.tables.records import Layout, Row, first_rows

_COMMENT = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?]|#{2,}[,;\t])')
"""What a spreadsheet saves for a cell in error begins no comment."""


def uncommented(
    lines: Iterable[str], delimiter: str, is_row: Callable[[int, str], bool] = lambda *_: False
) -> Iterator[str]:
    """Comments become blank lines. Within a quoted cell there are none."""
    in_quotes = False
    for number, line in enumerate(lines, 1):
        if "#" in line and not in_quotes and _COMMENT.match(line) and not is_row(number, line):
            line = "\n"
        elif line.count('"') % 2:
            in_quotes = _ends_in_quotes('"' * in_quotes + line, delimiter)
        yield line


def comments_in(lines: Sequence[str], delimiter: str) -> list[tuple[int, Row]]:
    """Each one's line, and its cells."""
    found = [(at, line) for at, line in enumerate(lines, 1) if _COMMENT.match(line)]
    return [(at, _cells(line, delimiter)) for at, line in found]


@final
@frozen
class Sorter:
    """Tells rows from comments as the file is read, and notes the lines that could be either."""

    layout: Layout
    rows: Sequence[Row]
    """The first few."""
    kept: list[int] = field(factory=list)
    left_out: list[int] = field(factory=list)

    def is_row(self, number: int, line: str) -> bool:
        """A row whose label is another's, but for the `#`, has been commented out."""
        layout, cells = self.layout, _cells(line, self.layout.delimiter)
        is_below = number > layout.header_line
        is_as_wide = len(cells) == len(layout.header) and any(map(is_value, cells))
        is_alike = is_as_wide and is_below and layout.delimiter != " "
        if cells == layout.header or not (is_alike or resembles(cells, self.rows[0])):
            return False
        labels = {row[0].strip() for row in self.rows}
        is_label = not is_value(self.rows[0][0]) and cells[0].strip() not in labels
        is_row = is_below and is_label and not re.match(r"\s*#\s", line)
        (self.kept if is_row else self.left_out).append(number)
        return is_row

    def warnings(self, source: str) -> list[str]:
        return [
            *warning(source, self.left_out, "left out as a comment, though it looks like a row"),
            *warning(source, self.kept, "read as a row, though it starts with #"),
        ]


def _cells(line: str, delimiter: str) -> Row:
    rows = first_rows([re.sub("# *", "", line, count=1)], delimiter, 1)
    return rows[0][1] if rows else [""]


def _ends_in_quotes(line: str, delimiter: str) -> bool:
    reader = csv.reader([line, ""], delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # reading the table reports it
        next(reader)
    return reader.line_num > 1
