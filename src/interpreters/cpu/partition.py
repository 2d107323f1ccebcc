"""Cut a kernel's work into tasks for a number of threads."""

from __future__ import annotations

from typing import NamedTuple

from interpreters.render.cpu_kernel import CpuKernel, ProductShape

SCRATCH_BYTES = 4 << 20
"""Each thread's room for a product's packed operands and totals."""

_SMALLEST_TASK = 8_000
"""In vector instructions. Handing over less costs more than it saves."""
_TASKS_PER_THREAD = 4
_MOST_BLOCK_ROWS = 1056


class Partition(NamedTuple):
    units: int
    tasks: int
    block_rows: int = 0
    block_columns: int = 0


def partition(kernel: CpuKernel, threads: int) -> Partition:
    worthwhile = 1 if threads == 1 else max(1, int(kernel.cost / _SMALLEST_TASK))
    busy = min(threads, worthwhile)
    tasks = min(threads * _TASKS_PER_THREAD, worthwhile // busy * busy)
    if isinstance(kernel.work, int):
        return Partition(kernel.work, min(tasks, kernel.work))
    units, rows, columns = _blocks(kernel.work, busy)
    return Partition(units, min(tasks, units), rows, columns)


def _blocks(shape: ProductShape, threads: int) -> tuple[int, int, int]:
    """The number and size of blocks that finish soonest, counting each one's packing."""

    def sizes(extent: int, tile: int, most: int) -> set[int]:
        tiles = -(-extent // tile)
        fewest = -(-tiles // max(1, most // tile))
        return {-(-tiles // cuts) * tile for cuts in range(fewest, fewest + 2 * threads)}

    def count(rows: int, columns: int) -> int:
        return shape.batch * -(-shape.rows // rows) * -(-shape.columns // columns)

    def duration(block: tuple[int, int]) -> tuple[int, tuple[int, int]]:
        rows, columns = block
        return -(-count(rows, columns) // threads) * (rows * columns + 16 * (rows + columns)), block

    rows, columns = min(
        (
            (rows, columns)
            for rows in sizes(shape.rows, shape.tile_rows, _MOST_BLOCK_ROWS)
            for columns in sizes(shape.columns, shape.tile_columns, shape.most_block_columns)
        ),
        key=duration,
    )
    return count(rows, columns), rows, columns
