"""A matrix product on the host: the arguments of the template in `host_product.h`."""

from __future__ import annotations

import itertools
from operator import itemgetter
from typing import final

from attrs import frozen

from effects.graph.primitives import PRODUCT_CHUNK
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis
from interpreters.compiler.widening import widened
from interpreters.render.costs import access_cost, pattern_cost, point_cost
from interpreters.render.cpu_kernel import CpuKernel, InstructionSet, ProductShape
from interpreters.render.gathered import gathered
from interpreters.render.vector_writer import VectorWriter
from interpreters.render.writer import Writer, c_type, scale_functions, template

_MOST_STREAMED_ROWS = 4
_WIDEST_PANEL = 64
_RUNS = 64, 32, 16
_PANEL_ROW_BYTES = 2048
"""A packed chunk of a product's right operand is 256 rows of this: half a common L2 cache."""


def most_vectors(target: InstructionSet) -> int:
    return 4 if target.vector_registers == 32 else 2


@final
@frozen
class _Operand:
    lane: Axis
    patterned: bool
    in_panels: bool
    """Whether it lies in narrow strips, in which one inner step follows the last in memory."""
    function: str
    run: int = 0
    """If not 0, `function` says where each run of this length lies."""


def _operand(kernel: k.Kernel, register: int, first: Axis, second: Axis, width: int) -> _Operand:
    """Vectors run along whichever axis is cheaper to read; `first` in a tie."""
    loads = kernel.loads_for([register])

    def reading(lane: Axis, across: Axis) -> tuple[float, Axis, Axis, list[k.Load]]:
        cost, patterned = point_cost(kernel, [register], lane, width, across=across), []
        for load in loads:
            plain = access_cost(kernel, load.index, lane, width)
            if (by_pattern := pattern_cost(load.index, lane, across, width)) < plain:
                cost += by_pattern - plain
                patterned.append(load)
        return cost / min(width, lane.extent), lane, across, patterned

    _, lane, across, patterned = min(
        reading(first, second), reading(second, first), key=itemgetter(0)
    )
    writer = VectorWriter(kernel, lane, width, is_aligned=lane != kernel.axes[1])
    header = f"[&](idx b, idx {lane.name}_0, int {lane.name}_count_0, auto use) INLINED"
    with writer.scope(header, kernel.axes[0], lane):
        for load in patterned:
            writer.analyse(load)
        with writer.scope(f"use([&](idx {across.name}) INLINED", across, closing="});"):
            writer.compute([register])
            writer.line(f"return {writer.operand(register)};")
    is_narrow = all(abs(load.index.slope(across)) <= _WIDEST_PANEL for load in loads)
    in_panels = is_narrow and lane == kernel.axes[2] and not patterned
    return _Operand(lane, bool(patterned), in_panels, writer.text())


def _windows(kernel: k.Kernel, order: k.Multiplied) -> _Operand | None:
    """An exact product's right operand, if it has to be gathered."""
    (_, row, column), inner = kernel.axes, order.inner
    if not order.scales or row.extent <= _MOST_STREAMED_ROWS:
        return None
    for run, lane in itertools.product(_RUNS, (inner, column)):
        if found := gathered(kernel, order.right, column, inner, lane, run):
            return None if found.is_matrix else _Operand(lane, False, False, found.function, run)
    return None


def _used_rows(kernel: k.Kernel, order: k.Multiplied) -> str:
    writer, (batch, row, _) = Writer(kernel), kernel.axes
    with writer.scope("[&](idx b) INLINED", batch):
        writer.compute([] if order.used_rows is None else [order.used_rows])
        used = row.extent if order.used_rows is None else writer.name(order.used_rows)
        writer.line(f"return idx({used});")
    return writer.text()


def product(kernel: k.Kernel, order: k.Multiplied, target: InstructionSet) -> CpuKernel:
    batch, row, column = kernel.axes
    windows = _windows(kernel, order)
    if scales := order.scales:
        kernel, order = widened(kernel, order)
    dtype = kernel.instructions[order.left].dtype
    width = target.vector_bytes // dtype.size
    left = _operand(kernel, order.left, order.inner, row, width)
    right = windows or _operand(kernel, order.right, column, order.inner, width)
    streams = row.extent <= _MOST_STREAMED_ROWS and not right.patterned
    vectors = min(-(-column.extent // width), 1 if streams else most_vectors(target))
    if streams and right.in_panels:
        vectors = min(-(-column.extent // width), 4, (target.vector_registers - 3) // row.extent)
    most_columns = _PANEL_ROW_BYTES // dtype.size
    if streams and not right.in_panels:
        # Memory is the limit, and is read fastest as a few long runs.
        most_columns = width if right.lane == order.inner else 8 * most_columns // row.extent
    if scales:
        vectors = vectors if streams else most_vectors(target)
        most_columns = most_columns * PRODUCT_CHUNK // max(scales.chunk, PRODUCT_CHUNK)
    most_rows = min(12, (target.vector_registers - 2 - vectors) // vectors)
    tile_rows = min(row.extent, max((n for n in (6, 8, 12) if n <= most_rows), default=4))
    if vectors > 1 and not streams and tile_rows < row.extent <= 8:
        tile_rows = 4  # two tiles of six would be a third empty
    finish = VectorWriter(kernel, column, width)
    header = "[&](idx b, idx i, idx j_0, int j_count_0, auto combined) INLINED"
    with finish.scope(header, *kernel.axes):
        finish.store()
    readings = [
        template("Reading", *map(int, (x.lane == order.inner, x.patterned, x.in_panels, x.run)))
        for x in (left, right)
    ]
    settings = [c_type(dtype), width, tile_rows, vectors, *readings, int(streams)]
    settings += [row.extent, column.extent, order.inner.extent]
    settings += [scales.chunk] if scales else []
    call = template("Product", *settings) + "::run(first, last, blocks, scratch,\n"
    functions = [left.function, right.function, _used_rows(kernel, order), finish.text()]
    functions += [f"Scales{{{scale_functions(kernel, scales)}}}"] if scales else []
    shape = ProductShape(
        batch.extent,
        row.extent,
        column.extent,
        order.inner.extent,
        tile_rows,
        vectors * width,
        most_columns,
    )
    area = batch.extent * row.extent * -(-column.extent // width)
    cost = area * (
        order.inner.extent / 2 + point_cost(kernel, kernel.stored_registers, column, width)
    )
    cost += batch.extent * order.inner.extent * (row.extent + column.extent) * 4 / width
    layout = "".join("k" if each.lane == order.inner else "x" for each in (left, right))
    body = call + ",\n".join(functions) + ");"
    form = "patterned" if left.patterned or right.patterned else f"{vectors}/{layout}"
    if windows:
        form = f"windows/{layout[1]}"
    if streams:
        form = f"streamed/{'panels' if right.in_panels else layout[1]}"
    return CpuKernel(body, f"product/{'exact' if scales else dtype}/{form}", shape, cost)
