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
from spectralmc.streams.files.columns import MOST_CELLS, is_only_nanoseconds
from spectralmc.streams.times import Fault, Times, nanoseconds, refuse_any
from spectralmc.tables import Table
from spectralmc.tables.chunks import Column
from spectralmc.tables.reading import MOST_BYTES
from spectralmc.tables.records import MOST_COLUMNS

_BATCH_ROWS = 1 << 14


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
        array = self.arrays[column]
        is_large = pa.types.is_integer(array.type) and is_only_nanoseconds(str(pc.max(array)))
        return "ns" if _is_temporal(array.type) or is_large else None

    def has_fractions(self, column: int) -> bool:
        return not pa.types.is_integer(self.arrays[column].type)

    @program
    def times(self, column: int, unit: str) -> Steps[Times, InvalidInput]:
        array, fault = self.arrays[column], self._fault(column)
        yield from refuse_any(np.asarray(array.is_null()), fault, lambda _: "there is no time")
        if pa.types.is_decimal(array.type):
            digits = Table.of({self.names[column]: array.cast(pa.string()).to_pylist()})
            return (yield from require(evolve(digits, source=self.source).nanoseconds(0, unit)))
        if pa.types.is_boolean(array.type) or not (
            self.holds_numbers(column) or _is_temporal(array.type)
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
        for name, array in _read(pq.ParquetFile(pa.BufferReader(data))).items():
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


def _read(file: Any) -> dict[str, Any]:
    """Columns that are neither numbers nor times are not read, and come back empty."""
    kinds = {field.name: field.type for field in file.schema_arrow}
    if len(kinds) < len(file.schema_arrow):
        raise ValueError("two columns have one name")
    usable = _is_numeric, _is_temporal, _is_vector
    wanted = {name for name, kind in kinds.items() if any(test(kind) for test in usable)}
    if (cells := file.metadata.num_rows * len(wanted)) > MOST_CELLS:
        raise ValueError(f"it has {cells:,} cells, and the limit is {MOST_CELLS:,}")
    # Lists are measured as they arrive: asked for their counts, pyarrow aborts on a damaged file.
    batches, size = [], 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=sorted(wanted), use_threads=False):
        if (size := size + batch.nbytes) > MOST_BYTES:
            raise ValueError(f"it unpacks to more than {MOST_BYTES:,} bytes")
        batch.validate(full=True)
        batches.append(batch)
    return {
        name: pa.chunked_array([each[name] for each in batches if name in wanted], kind)
        for name, kind in kinds.items()
    }


def _spread(name: str, array: Any) -> dict[str, Any]:
    if not _is_vector(array.type):
        return {name: array}
    widths = pc.unique(pc.list_value_length(array)).drop_null().to_pylist()
    if len(widths) != 1 or not 0 < widths[0] <= MOST_COLUMNS:
        return {name: array}
    return {f"{name}[{at}]": pc.list_element(array, at) for at in range(widths[0])}


def _is_numeric(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(kind) for test in tests)


def _is_vector(kind: Any) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    return isinstance(kind, lists) and _is_numeric(kind.value_type)


def _is_temporal(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))
