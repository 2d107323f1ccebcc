"""Durations, sizes, counts and columns, as people read them."""

from __future__ import annotations

from collections.abc import Sequence


def _scaled(number: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:.3g} {units[-1]}" if number < 999.5 else f"{number:,.0f} {units[-1]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def size(size_bytes: float) -> str:
    return _scaled(size_bytes, ("B", "kB", "MB", "GB", "TB"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]], *, text_columns: int = 1) -> str:
    """Columns of text: the first `text_columns` flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if position < text_columns else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (header, *rows)
    )
