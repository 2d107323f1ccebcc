"""The OCC's symbols for options, which give a root, an expiry, a type and a strike."""

from __future__ import annotations

import re
from datetime import date
from typing import final

from attrs import frozen
from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.tables import Table
from spectralmc.tables.numbers import quoted

MORNING_ROOTS = ("SPX", "NDX", "RUT", "DJX")
"""These settle on the opening prices, six and a half hours before the close."""

_SYMBOL = re.compile(r"(?:O:|[.^-])?([A-Z][A-Z0-9.]{0,5})[ _]*([0-9]{6})([CP])([0-9]{8})")
"""Some vendors put a mark before it."""


@final
@frozen
class Symbol:
    root: str
    expires: date
    type: str
    strike: float

    def days_from(self, day: date) -> float:
        return (self.expires - day).days - 6.5 / 24 * (self.root in MORNING_ROOTS)


def symbol_column(table: Table) -> int | None:
    """Whatever its name, the first with a symbol among its first few cells."""
    for column in range(len(table.header)):
        if _SYMBOL.search("".join(table.chunks(column)[:1])[:200].upper()):
            return column
    return None


def symbols_in(table: Table, column: int) -> Outcome[list[Symbol], InvalidInput]:
    symbols = []
    for row, text in enumerate(table.texts(column)):
        if (match := _SYMBOL.fullmatch(text.upper())) is None:
            reason = f"{quoted(text)} is not an option's symbol, such as SPXW220207C04500000"
            return Failure(table.fault(row, column, reason))
        root, digits, kind, thousandths = match.groups()
        try:
            expires = date.fromisoformat(f"20{digits}")
        except ValueError:
            return Failure(table.fault(row, column, f"'20{digits}' is not a date"))
        symbols.append(Symbol(root, expires, kind, int(thousandths) / 1000))
    return Success(symbols)
