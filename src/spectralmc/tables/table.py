"""A table of text cells: its columns as numbers, and the table as a file again."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias, final

import numpy as np
from attrs import evolve, field, frozen
from numpy.typing import NDArray
from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.tables.numbers import readings

Column: TypeAlias = NDArray[np.float64]

_NOT_PLAIN = re.compile(r"[^0-9.eE+\- ]")
_FORMULA = re.compile(r"(?![+-][0-9.,]+\Z) *[=+\-@\t\r]\s*\S")


def column_key(name: str) -> str:
    """One spelling for `Jump Rate`, `jump-rate` and ` jump_rate`."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').strip().casefold())


@final
@frozen
class Numbers:
    columns: Mapping[str, Column]
    decimal_mark: str


@final
@frozen
class Table:
    """Every row is as long as the header. Columns are named by their `column_key`."""

    source: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]] = field(repr=False)
    lines: Sequence[int] = field(repr=False)
    """The line of the file on which each row begins."""
    delimiter: str

    def has(self, column: str) -> bool:
        return column in map(column_key, self.header)

    def texts(self, column: str) -> list[str]:
        position = [column_key(name) for name in self.header].index(column)
        return [row[position].strip() for row in self.rows]

    def fault(self, row: int, column: str, reason: str) -> InvalidInput:
        return InvalidInput(f"{self.source}, line {self.lines[row]}, column {column}", reason)

    def numbers(self, columns: Sequence[str]) -> Outcome[Numbers, InvalidInput]:
        """The columns as finite numbers. Their other cells settle what a `1,234` means."""
        texts = {column: self.texts(column) for column in columns}
        if self.delimiter == "," and (plain := _plain_numbers(texts)) is not None:
            return Success(Numbers(plain, "."))
        read = {cell: readings(cell) for cell in set().union(*texts.values())}
        shown = {mark for found in read.values() if len(found) == 1 for mark in found}
        values = {cell: _settled(found, shown) for cell, found in read.items()}
        for row in range(len(self.rows)) if None in values.values() else ():
            for column, cells in texts.items():
                if values[cells[row]] is None:
                    return Failure(self.fault(row, column, _unreadable(cells[row])))
        found = {name: np.array([values[c] for c in texts[name]], np.float64) for name in columns}
        return Success(Numbers(found, "," if shown == {","} else "."))

    def with_column(self, name: str, values: Column, decimal_mark: str) -> Table:
        """One more column, in the fewest digits that read back as the same numbers."""
        cells = (repr(value).replace(".", decimal_mark) for value in values.tolist())
        rows = [[*row, cell] for row, cell in zip(self.rows, cells, strict=True)]
        return evolve(self, header=[*self.header, name], rows=rows)

    def to_bytes(self) -> bytes:
        """UTF-8 with the table's own delimiter, marked if a spreadsheet would misread it."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=self.delimiter, lineterminator="\n")
        writer.writerows(map(_inert, row) for row in (self.header, *self.rows))
        text = buffer.getvalue()
        return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _plain_numbers(texts: Mapping[str, list[str]]) -> dict[str, Column] | None:
    """The quick way through a clean file."""
    if any(_NOT_PLAIN.search("".join(cells)) for cells in texts.values()):
        return None
    try:
        columns = {name: np.array(list(map(float, cells))) for name, cells in texts.items()}
    except ValueError:
        return None
    return columns if all(np.isfinite(column).all() for column in columns.values()) else None


def _settled(found: Mapping[str, float], marks_shown: set[str]) -> float | None:
    candidates = set(found.values())
    if len(candidates) > 1:
        candidates = {found[mark] for mark in marks_shown}
    return candidates.pop() if len(candidates) == 1 else None


def _unreadable(cell: str) -> str:
    if found := readings(cell):
        return (
            f"{cell!r} may be {found['.']:g} or {found[',']:g}: "
            "use one decimal mark throughout, and no thousands separator"
        )
    return f"{cell!r} is not a finite number" if cell else "the cell is empty, and needs a number"


def _inert(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{cell}" if _FORMULA.match(cell) and not readings(cell) else cell
