"""Finding a table by the names of its columns: its delimiter, and its header among title rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from returns.result import Failure

from effects.errors import InvalidInput, StorageFailed
from effects.process import Warn
from effects.program import Outcome, Steps, fail, program, require
from effects.storage import ReadFile
from spectralmc.tables.records import MOST_TITLE_ROWS, Layout, first_rows, table_of
from spectralmc.tables.table import Table, column_key
from spectralmc.tables.text import encoding_of, opened, opening

DELIMITERS = ",;\t|"
MOST_BYTES = 8 << 30


@program
def read_table(
    path: PurePath, required: Sequence[str], optional: Sequence[str] = ()
) -> Steps[Table, InvalidInput | StorageFailed]:
    data = yield from ReadFile(path, MOST_BYTES)
    return (yield from announced(parse_table(data, str(path), required, optional)))


@program
def announced(parsed: Outcome[Table, InvalidInput]) -> Steps[Table, InvalidInput]:
    """The table, once the user has had its warnings."""
    table = yield from require(parsed)
    for warning in table.warnings:
        yield from Warn(warning)
    return table


@program
def require_free(table: Table, names: Iterable[str]) -> Steps[None, InvalidInput]:
    """Before the work whose results will be added under these names."""
    for name in filter(table.has, names):
        reason = f"it has a column named {name} already: rename that"
        yield from fail(InvalidInput(table.source, reason))


def parse_table(
    data: bytes, source: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Outcome[Table, InvalidInput]:
    """The table whose header has every `required` column. `source` names it in messages.

    A name that is neither required nor optional may occur more than once.
    """
    encoding = encoding_of(data, source)
    if isinstance(encoding, Failure):
        return encoding

    def missing_in(layout: Layout) -> list[str]:
        keys = set(map(column_key, layout.header))
        return [name for name in required if name not in keys]

    layouts = _possible_layouts(opening(data, encoding.unwrap()))
    layout = min(layouts, key=lambda each: len(missing_in(each)), default=None)
    if layout is None or len(missing := missing_in(layout)) == len(required):
        return Failure(InvalidInput(source, f"no line names the columns {', '.join(required)}"))
    place, keys = f"{source}, line {layout.header_line}", list(map(column_key, layout.header))
    if missing:
        return Failure(InvalidInput(place, f"the header has no column {', '.join(missing)}"))
    if repeated := [name for name in (*required, *optional) if keys.count(name) > 1]:
        reason = f"the header has more than one column {', '.join(repeated)}"
        return Failure(InvalidInput(place, reason))
    return table_of(opened(data, encoding.unwrap()), layout, source, len(data))


def first_named(data: bytes, columns: Sequence[str]) -> str:
    """The first of them that some line names, or else the very first."""
    lines = encoding_of(data, "").map(lambda encoding: opening(data, encoding)).value_or([])
    keys = {column_key(name) for layout in _possible_layouts(lines) for name in layout.header}
    return next(filter(keys.__contains__, columns), columns[0])


def _possible_layouts(lines: Sequence[str]) -> Iterator[Layout]:
    for delimiter in DELIMITERS:
        rows = first_rows(lines, delimiter, MOST_TITLE_ROWS + 1)
        for at, (line, cells) in enumerate(rows):
            yield Layout(delimiter, rows[:at], cells, line)
