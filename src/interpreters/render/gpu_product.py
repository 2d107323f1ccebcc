"""A matrix product on a GPU: the arguments of the `Product` template in `gpu.h`."""

from __future__ import annotations

import math

from attrs import evolve

from effects.graph.primitives import PRODUCT_CHUNK
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis
from interpreters.render.costs import denser_axis
from interpreters.render.gpu_body import Body, write_finishing_function
from interpreters.render.run_writer import RUN, RunWriter, reads_in_runs
from interpreters.render.tilings import choose
from interpreters.render.writer import Writer, c_type, template


def product(kernel: k.Kernel, order: k.Multiplied) -> Body:
    (batch, row, column), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.left].dtype
    element = c_type(dtype)
    tiling, splits = choose(dtype, batch.extent, row.extent, column.extent, inner.extent)

    def operand(register: int, outer: Axis, extent: int, lane: Axis) -> tuple[str, str]:
        """Its `Panel` type, and the function that reads a run of it."""
        is_large = extent * tiling.depth >= RUN * tiling.threads
        in_runs = is_large and reads_in_runs(kernel, [register], lane)
        part = RunWriter(kernel, lane) if in_runs else Writer(kernel)
        with part.scope(f"[&](idx b, idx {outer.name}, idx k)", batch, outer, inner, closing="},"):
            part.compute([register])
            values = ", ".join(part.name(register, copy) for copy in range(part.copies))
            part.line(f"return Run<{element}, {part.copies}>{{{{{values}}}}};")
        shares = extent, tiling.depth, tiling.threads, part.copies, int(lane == inner)
        return template("Panel", element, "idx", *shares, outer.extent, inner.extent), part.text()

    left_lane = denser_axis(kernel, order.left, inner, row, 8)
    right_lane = denser_axis(kernel, order.right, column, inner, 8)
    left_panel, read_left = operand(order.left, row, tiling.rows, left_lane)
    right_panel, read_right = operand(order.right, column, tiling.columns, right_lane)
    writer = Writer(kernel)
    own = tiling.thread_rows, tiling.thread_columns, int(tiling.totals_in_memory)
    writer.line(template("Product", element, "idx", left_panel, right_panel, *own) + "::")
    writer.line(f"run_split({batch.extent}, ({element}*)partials, phase," if splits else "run(")
    writer.line(f"{read_left}\n{read_right}")
    write_finishing_function(writer, dtype)

    layout = "".join("k" if lane == inner else "x" for lane in (left_lane, right_lane))
    variant = f"product/{dtype}/{tiling.rows}x{tiling.columns}/{layout}"
    tiles = tiling.tiles(batch.extent, row.extent, column.extent)
    whole = Body(writer.text(), variant, tiles, tiling.threads, tiling.blocks_per_processor)
    if not splits:
        return whole
    chunks, count = -(-inner.extent // PRODUCT_CHUNK), math.prod(a.extent for a in kernel.axes)
    return evolve(
        whole,
        variant=f"product/{dtype}/split",
        blocks=tiles * chunks,
        partial_bytes=chunks * count * dtype.size,
        adding_blocks=-(-count // tiling.threads),
    )
