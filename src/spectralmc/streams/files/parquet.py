"""Parquet files. Import this only once the `parquet` extra is known to be installed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, final

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from attrs import evolve, frozen
from numpy.typing import NDArray

from effects.errors import InvalidInput
from effects.program import Steps, fail, program, require
from spectralmc.streams.files.columns import MOST_CELLS
from spectralmc.streams.times import Fault, Times, nanoseconds, refuse_any
from spectralmc.tables import Table
from spectralmc.tables.chunks import Column
from spectralmc.tables.records import MOST_COLUMNS


@final
@frozen
class ParquetColumns:
    source: str
    names: Sequence[str]
    arrays: Sequence[Any]

    def place(self, row: int) -> str:
        return f"row {row}"

    def holds_numbers(self, column: int) -> bool:
        return _is_numeric(self.arrays[column].type)

    def own_unit(self, column: int) -> str | None:
        return "ns" if _is_temporal(self.arrays[column].type) else None

    def has_fractions(self, column: int) -> bool:
        return not pa.types.is_integer(self.arrays[column].type)

    @program
    def times(self, column: int, unit: str) -> Steps[Times, InvalidInput]:
        array, fault = self.arrays[column], self._fault(column)
        yield from refuse_any(array.is_null().to_numpy(), fault, lambda _: "there is no time")
        if pa.types.is_decimal(array.type):
            digits = Table.of({self.names[column]: array.cast(pa.string()).to_pylist()})
            return (yield from require(evolve(digits, source=self.source).nanoseconds(0, unit)))
        if pa.types.is_boolean(array.type) or not (
            self.holds_numbers(column) or self.own_unit(column)
        ):
            yield from fail(fault(0, f"{array.type} is not a type of time"))
        follows = np.arange(len(array)) > 0
        return (yield from nanoseconds(array.to_numpy(), follows, fault, unit))

    @program
    def numbers(self, columns: Sequence[int]) -> Steps[Sequence[Column], InvalidInput]:
        found = []
        for column in columns:
            array, fault = self.arrays[column], self._fault(column)
            if not self.holds_numbers(column):
                yield from fail(fault(0, f"{array.type} is not a type of number"))
            if pa.types.is_decimal(array.type):
                array = array.cast(pa.string())  # the direct cast is not correctly rounded
            found.append(array.cast(pa.float64(), safe=False).to_numpy())
            yield from refuse_any(np.isinf(found[-1]), fault, lambda _: "the value is infinite")
        return found

    def _fault(self, column: int) -> Fault:
        name = self.names[column]
        return lambda row, why: InvalidInput(f"{self.source}, row {row}, column {name}", why)


@program
def parse_parquet(data: bytes, source: str) -> Steps[ParquetColumns, InvalidInput]:
    """A column of equally long lists becomes the columns `NAME[0]`, `NAME[1]` and so on."""
    names: list[str] = []
    arrays: list[Any] = []
    try:
        # Text stays encoded: a small file may repeat a long string very often.
        about = pq.read_metadata(pa.BufferReader(data))
        leaves = [about.schema.column(at).path for at in range(about.num_columns)]
        file = pq.ParquetFile(pa.BufferReader(data), metadata=about, read_dictionary=leaves)
        groups = map(about.row_group, range(about.num_row_groups))
        cells = sum(group.column(at).num_values for group in groups for at in range(len(leaves)))
        if cells > MOST_CELLS:
            raise ValueError(f"it has {cells:,} cells, and the limit is {MOST_CELLS:,}")
        table = file.read(use_threads=False)
        for name, array in zip(table.column_names, table.columns, strict=True):
            spread = _spread(name, array)
            names += list(spread)
            arrays += spread.values()
            if len(names) > MOST_COLUMNS:
                raise ValueError(f"it has more than {MOST_COLUMNS:,} columns")
    except (pa.ArrowException, OSError, ValueError) as error:
        reason = f"it cannot be read as Parquet: {' '.join(str(error).split())}"
        return (yield from fail(InvalidInput(source, reason)))
    return ParquetColumns(source, names, arrays)


def parquet_bytes(columns: Mapping[str, NDArray[Any]]) -> memoryview:
    """NaN becomes null."""
    table = pa.table({name: pa.array(each, from_pandas=True) for name, each in columns.items()})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=False)
    return memoryview(sink.getvalue())


def _spread(name: str, array: Any) -> dict[str, Any]:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    if not isinstance(array.type, lists) or not _is_numeric(array.type.value_type):
        return {name: array}
    widths = pc.unique(pc.list_value_length(array)).drop_null().to_pylist()
    if len(widths) != 1 or not 0 < widths[0] <= MOST_COLUMNS:
        return {name: array}
    return {f"{name}[{at}]": pc.list_element(array, at) for at in range(widths[0])}


def _is_numeric(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def _is_temporal(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))
