"""The unit of a recording's times: what its file states, against what its user does."""

from __future__ import annotations

import re

from effects.errors import InvalidInput
from effects.process import Warn
from effects.program import Steps, fail, program
from spectralmc.streams.files.columns import Columns
from spectralmc.tables.stamps import NANOSECONDS_IN
from spectralmc.tables.time_units import (
    StatedUnit,
    unit_in_cell,
    unit_in_name,
    unit_in_titles,
    words_of,
)

_UNITS = ", ".join(NANOSECONDS_IN)


@program
def time_unit_of(
    file: Columns, column: int, setting: str | None, otherwise: str | None, source: str
) -> Steps[str | None, InvalidInput]:
    """None if nothing states it, and the stamps have decimals as seconds do."""
    name, stated = file.names[column], _stated(file, column)
    if stated and stated.unit in NANOSECONDS_IN:
        if (given := setting or otherwise) not in (None, stated.unit):
            outcome = ", and the settings prevail" * bool(setting)
            yield from Warn(
                f"{source}: the file gives {name} in {stated.unit}, not {given}{outcome}"
            )
        return setting or stated.unit
    if stated and not setting and stated.unit == "unsupported":
        reason = f"the unit in {stated.text!r} is none of {_UNITS}: convert the times to one"
        yield from fail(InvalidInput(source, reason))
    if not (setting or otherwise) and (stated or not file.has_fractions(column)):
        lack = f"{stated.text!r} does not settle" if stated else "nothing says"
        reason = f"{lack} what unit {name} is in: give --time-unit, as one of {_UNITS}"
        yield from fail(InvalidInput(source, reason))
    return setting or otherwise


def _stated(file: Columns, column: int) -> StatedUnit | None:
    name, own = file.names[column], file.own_unit(column)
    cells = [file.unit_cell(column), *_units_by_row(file)]
    found = [each for each in (unit_in_name(name), *map(unit_in_cell, cells)) if each]
    definite = [each for each in found if each.unit != "unclear"]
    if own and (not file.holds_numbers(column) or all(e.unit != "unsupported" for e in found)):
        # TUM's format gives way to a comment that says otherwise.
        return (own == "s" and unit_in_titles(file.titles)) or StatedUnit(name, own)
    if len({each.unit for each in definite}) > 1:
        return StatedUnit(" and ".join(each.text for each in definite), "unclear")
    return next(iter(definite), None) or unit_in_titles(file.titles) or next(iter(found), None)


def _units_by_row(file: Columns) -> list[str]:
    """The first few distinct cells of a column `time_unit`."""
    named = [
        at for at, name in enumerate(file.names) if re.fullmatch("time units?", words_of(name))
    ]
    texts = file.text(named[0]) if named else None
    return sorted(set(texts.texts(0)))[: len(NANOSECONDS_IN)] if texts else []
