"""Pricing a contracts file."""

from __future__ import annotations

from pathlib import PurePath
from typing import TypeAlias, final

from attrs import frozen

from effects.arrays import Array, digest
from effects.errors import InvalidInput, StorageFailed
from effects.program import Steps, fail, program, require
from effects.storage import CheckWritable, ReadFile, WriteFile
from spectralmc.pricing.contracts import from_table, number_columns
from spectralmc.pricing.pricer import Pricer, load
from spectralmc.pricing.prices import prices_of
from spectralmc.tables import Table, parse_table
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

FileError: TypeAlias = ModelError | StorageFailed

MOST_BYTES = 4 << 30


@final
@frozen(eq=False)
class PricedTable:
    table: Table
    """The given rows and columns, and `price`."""
    prices: Column

    @property
    def digest(self) -> str:
        return digest({"price": Array.of(self.prices)})


@program
def price_file(pricer: Pricer, path: PurePath) -> Steps[PricedTable, FileError]:
    data = yield from ReadFile(path, MOST_BYTES)
    required = ("type", *number_columns(pricer.settings))
    table = yield from require(parse_table(data, str(path), required, ("model",)))
    if table.has("price"):
        yield from fail(InvalidInput(str(path), "it has a column named price already: rename that"))
    contracts, decimal_mark = yield from require(from_table(pricer.settings, table))
    prices = yield from prices_of(pricer, contracts)
    return PricedTable(table.with_column("price", prices, decimal_mark), prices)


@program
def price_file_into(
    run_folder: PurePath, path: PurePath, out: PurePath
) -> Steps[PricedTable, FileError]:
    yield from CheckWritable(out, folder=False)
    priced = yield from price_file((yield from load(run_folder)), path)
    yield from WriteFile(out, priced.table.to_bytes())
    return priced
