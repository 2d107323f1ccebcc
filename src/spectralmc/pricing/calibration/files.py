"""Calibrating to a file: a CBOE export, or a plain table of quotes."""

from __future__ import annotations

import re
from datetime import date, timedelta
from pathlib import PurePath

import numpy as np
from attrs import evolve

from effects.errors import InvalidInput, StorageFailed
from effects.program import Action, Steps, fail, program, pure, require
from effects.storage import CheckWritable, ReadFile, write_pieces
from spectralmc.pricing.calibration.chain import OPTIONAL, REQUIRED, Chain, checked_chain
from spectralmc.pricing.calibration.fitting import Calibration, calibration_of
from spectralmc.pricing.inputs.cells import Cells, Words, among, cells_of_table
from spectralmc.pricing.network.pricer import load
from spectralmc.tables import Table, parse_table
from spectralmc.training.calling import ModelError

MOST_BYTES = 64 << 20
DAYS_A_YEAR = 365
MORNING_ROOTS = ("SPX", "NDX", "RUT", "DJX")
"""These settle on the opening prices, six and a half hours before the close."""

_FRIDAY = 4
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TITLE_DATE = re.compile(rf"date: *({'|'.join(_MONTHS)})[a-z]* +([0-9]{{1,2}})\W+([0-9]{{4}})")
_SYMBOL = re.compile(r"([A-Z][A-Z0-9]{0,5}) *([0-9]{6})([CP])[0-9]{8}")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


@program
def calibrate_file(
    run_folder: PurePath, path: PurePath, quoted_on: date | None, out: PurePath | None
) -> Steps[Calibration, ModelError | StorageFailed]:
    if out is not None:
        yield from CheckWritable(out, folder=False)
    pricer = yield from load(run_folder)
    calibration = yield from calibration_of(pricer, (yield from read_chain(path, quoted_on)))
    if out is not None:
        yield from write_pieces(out, Table.of(calibration.quotes).pieces)
    return calibration


@program
def read_chain(
    path: PurePath, quoted_on: date | None
) -> Steps[Chain, InvalidInput | StorageFailed]:
    data = yield from ReadFile(path, MOST_BYTES)
    table = yield from require(parse_table(data, str(path), ("strike",)))
    if table.has("calls") and table.has("puts"):
        return (yield from _of_export(table, quoted_on or (yield from _trading_day(table))))
    table = yield from require(parse_table(data, str(path), REQUIRED, (*OPTIONAL, "root")))
    return (yield from _of_plain_table(table, quoted_on))


@program
def _of_plain_table(table: Table, quoted_on: date | None) -> Steps[Chain, InvalidInput]:
    """Its expiries are dates if the day of the quotes is given, and else years."""
    if quoted_on is None and len(table) and _ISO_DATE.fullmatch(table.texts("expiry")[0]):
        yield from fail(table.fault(0, "expiry", "this is a date: give --date too"))
    names = [name for name in (*REQUIRED, *OPTIONAL) if not (quoted_on and name == "expiry")]
    cells = yield from require(cells_of_table(table, names))
    if quoted_on is not None:
        days = []
        for row, text in enumerate(table.texts("expiry")):
            days.append(((yield from _date(table, row, "expiry", text)) - quoted_on).days)
        cells = evolve(cells, numbers={**cells.numbers, "expiry": np.array(days) / DAYS_A_YEAR})
    roots = table.texts("root") if table.has("root") else [""] * len(table)
    return (yield from require(checked_chain(table.source, cells, roots)))


@program
def _of_export(table: Table, quoted_on: date) -> Steps[Chain, InvalidInput]:
    """A row has a call and a put, each a symbol with its bid and ask among the columns after it."""
    bids, asks = table.positions("bid"), table.positions("ask")
    firsts = sorted(table.positions(name)[0] for name in ("calls", "puts"))
    if not all(len(at) == 2 and firsts[0] < at[0] < firsts[1] < at[1] for at in (bids, asks)):
        reason = "an export has a bid and an ask after each of the columns Calls and Puts"
        yield from fail(InvalidInput(table.source, reason))
    read = yield from require(table.numbers(["strike", *bids, *asks], blank_is_nan=True))
    symbols = [table.texts(position) for position in firsts]
    roots, types, days = [], [], []
    for row, pair in enumerate(zip(*symbols, strict=True)):
        for position, symbol in zip(firsts, pair, strict=True):
            if (match := _SYMBOL.fullmatch(symbol.upper())) is None:
                reason = f"{symbol!r} is not an option's symbol, such as SPXW220207C04500000"
                return (yield from fail(table.fault(row, position, reason)))
            root, digits, kind = match.groups()
            expires = yield from _date(table, row, position, f"20{digits}")
            roots.append(root)
            types.append(kind)
            days.append((expires - quoted_on).days - 6.5 / 24 * (root in MORNING_ROOTS))
    rows = np.repeat(np.arange(len(table)), 2)
    numbers = {"strike": read.columns["strike"][rows], "expiry": np.array(days) / DAYS_A_YEAR}
    for name, positions in ("bid", bids), ("ask", asks):
        numbers[name] = np.stack([read.columns[each] for each in positions], 1).ravel()
    cells = Cells(numbers, {"type": Words.of(types)}, len(rows), among(table.fault, rows))
    return (yield from require(checked_chain(table.source, cells, roots)))


@program
def _trading_day(table: Table) -> Steps[date, InvalidInput]:
    """An export that was made at a weekend holds Friday's closing quotes."""
    match = _TITLE_DATE.search(" ".join(cell for row in table.titles for cell in row).lower())
    try:
        made = date(int(match[3]), _MONTHS.index(match[1]) + 1, int(match[2])) if match else None
    except ValueError:
        made = None
    if made is None:
        reason = "no title line has a date: give --date"
        return (yield from fail(InvalidInput(table.source, reason)))
    return made - timedelta(max(made.weekday() - _FRIDAY, 0))


def _date(table: Table, row: int, column: str | int, text: str) -> Action[date, InvalidInput]:
    try:
        return pure(date.fromisoformat(text))
    except ValueError:
        return fail(table.fault(row, column, f"{text!r} is not a date such as 2022-03-18"))
