"""Lines that look like rows and are not read as such. The user is told of each kind."""

from __future__ import annotations

from collections.abc import Sequence

from spectralmc.tables.moments import is_moment, moment_of
from spectralmc.tables.numbers import NO_NUMBER, readings

_MOST_LISTED = 5


def is_number(cell: str) -> bool:
    return bool(readings(cell)) and not cell.endswith(",")


def is_value(cell: str) -> bool:
    """A number, a date or a time."""
    return is_number(cell) or is_moment(cell)


def kind_of(cell: str) -> str:
    """`number`, `day`, `time`, `day time`, or nothing for other text."""
    if is_number(cell):
        return "number"
    day, clock = moment_of(cell.strip())
    return " ".join(["day"] * bool(day) + ["time"] * bool(clock)) if is_moment(cell) else ""


def resembles(row: Sequence[str], model: Sequence[str]) -> bool:
    """Whether it has most of the values that `model` has, and no other words but a label."""
    pairs = [
        (kind_of(cell), cell, kind)
        for cell, kind in zip(row, map(kind_of, model), strict=False)
        if kind
    ]
    has_words = any(not own and cell.strip().lower() not in NO_NUMBER for own, cell, _ in pairs[1:])
    shared = sum(own == kind for own, _, kind in pairs)
    return len(row) > 1 and not has_words and 2 * shared > sum(map(is_value, model))


def swallows_rows(row: Sequence[str], delimiter: str) -> bool:
    """Whether a cell runs from a stray quotation mark to another, whole rows further down."""
    return len(row) > 1 and any(
        "\n" in cell and cell.count(delimiter) >= cell.count("\n") * (len(row) - 1) for cell in row
    )


def warning(source: str, lines: Sequence[int], what: str) -> list[str]:
    """None if there are no such lines."""
    listed = ", ".join(f"line {line}" for line in lines[:_MOST_LISTED])
    more = f" and {len(lines) - _MOST_LISTED:,} more" * (len(lines) > _MOST_LISTED)
    return [f"{source}, {listed}{more}: {what}"] if lines else []
