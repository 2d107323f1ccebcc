"""Running graphs of a fixed number of rows over columns of any length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import final

import numpy as np
from attrs import field, frozen

from effects.arrays import Array, Arrays
from effects.compute import ComputeError, Fetch, Infer, Place, Resident, TransferError
from effects.graph import DType, Graph, Value, ops
from effects.program import Action, Steps, program
from spectralmc.tables.table import Column

BATCH_ROWS = (256, 4096)
"""Rows are padded to one of these, so that any number of them needs two compiled graphs."""
FORMULA_ROWS = 1024


@final
@frozen(eq=False)
class Pass:
    """A graph that prepares, and graphs that each read the batch and what was prepared."""

    first: Graph | None
    readers: Sequence[Graph]
    given: Arrays = field(factory=dict)
    """Inputs that are the same for every batch."""


def batch_rows(count: int) -> int:
    return min((size for size in BATCH_ROWS if count <= 8 * size), default=BATCH_ROWS[-1])


@program
def over_rows(
    passes: Sequence[Pass], columns: Mapping[str, Column], rows: int, held: Sequence[Resident] = ()
) -> Steps[list[dict[str, Column]], ComputeError | TransferError]:
    """For each pass, its readers' outputs. A column may have a second axis."""
    count = len(next(iter(columns.values())))
    graphs = [graph for each in passes for graph in (each.first, *each.readers) if graph]
    needed = [name for name in columns if any(name in graph.input_types for graph in graphs)]
    givens, results = [], []
    for each in passes:
        givens.append([(yield from Place(each.given))] if each.given else [])
        types = {name: t for graph in each.readers for name, t in graph.output_types.items()}
        results.append({name: np.empty((count, t.shape[1])) for name, t in types.items()})
    for start in range(0, count, rows):
        wanted = slice(start, start + rows)
        batch = yield from Place({name: _filled(columns[name][wanted], rows) for name in needed})
        for each, given, result in zip(passes, givens, results, strict=True):
            inputs = (*held, batch, *given)
            if each.first:
                inputs = (*inputs, (yield from Infer(each.first, inputs)))
            for reader in each.readers:
                for name, array in (yield from Fetch((yield from Infer(reader, inputs)))).items():
                    result[name][wanted] = array.data[: count - start]
    return [{n: x[:, 0] if x.shape[1] == 1 else x for n, x in each.items()} for each in results]


def column_of(name: str, width: int = 1) -> Value:
    """A column, as `formulas_over` gives it to them."""
    return ops.placeholder(name, DType.F64, (FORMULA_ROWS, width))


def formulas_over(
    outputs: Mapping[str, Value], columns: Mapping[str, Column]
) -> Action[dict[str, Column], ComputeError | TransferError]:
    """Outputs that need no network."""
    whole = Pass(None, [Graph.of(outputs)])
    return over_rows([whole], columns, FORMULA_ROWS).map(lambda found: found[0])


def _filled(column: Column, rows: int) -> Array:
    """A short batch is filled with copies of its own rows, which are valid."""
    matrix = column.reshape(len(column), -1)
    return Array.of(matrix if len(matrix) == rows else np.resize(matrix, (rows, matrix.shape[1])))
