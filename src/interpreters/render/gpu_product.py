"""A matrix product on a GPU: the arguments of the templates in `gpu_product.h`."""

from __future__ import annotations

from effects.graph import DType
from effects.graph.primitives import PRODUCT_CHUNK
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, point_count
from interpreters.compiler.widening import widened
from interpreters.render.costs import denser_axis, point_cost
from interpreters.render.gpu_body import Body, write_finishing_function
from interpreters.render.gpu_target import GpuTarget
from interpreters.render.run_writer import RUN, RunWriter, reads_in_runs
from interpreters.render.tilings import (
    PROCESSORS,
    Reading,
    Way,
    choose,
    choose_exact,
    relay,
    split_rounds,
)
from interpreters.render.unrolling import unrolled
from interpreters.render.writer import Writer, c_type, scalar_function, scale_functions, template

_MOST_STREAMED_ROWS = 4
_THICKNESS = 8
"""This many inner steps are read together, which is a whole word of 4-bit weights."""
_STREAMED_CHUNK_BYTES = 32 << 10
_BYTES_A_SLOT = 64
# In multiply-adds for each element.
_LOADING_ALONE, _TRANSPOSING = 9.0, 6.0


def product(kernel: k.Kernel, order: k.Multiplied, target: GpuTarget) -> Body:
    (_, row, column), inner = kernel.axes, order.inner
    if order.scales:
        return _tiled(*widened(kernel, order), target)
    streams = (
        row.extent <= _MOST_STREAMED_ROWS
        and inner.extent % (4 * _THICKNESS) == 0
        and reads_in_runs(kernel, [order.right], column, RUN)
    )
    return _streamed(kernel, order) if streams else _tiled(kernel, order, target)


def reader(kernel: k.Kernel, register: int, outer: Axis, steps: int, across: int) -> str:
    """A function that starts to load `steps` by `across` elements, and gives one that unpacks them.

    Its positions count such blocks.
    """
    assert isinstance(kernel.order, k.Multiplied)
    element, inner = c_type(kernel.instructions[register].dtype), kernel.order.inner
    wide, copies = unrolled(kernel, {inner: steps, outer: across}, [register])
    writer = RunWriter(wide)
    with writer.scope(f"[&](idx b, idx {outer.name}, idx k)", *wide.axes, closing="},"):
        writer.fetch()
        with writer.scope("return [=]", closing="};"):
            writer.compute(copies)
            values = ", ".join(map(writer.name, copies))
            writer.line(f"return Run<{element}, {len(copies)}>{{{{{values}}}}};")
    return writer.text()


def used_rows(kernel: k.Kernel, order: k.Multiplied) -> str:
    if order.used_rows is None:
        return "AllRows{}"
    return scalar_function(kernel, order.used_rows, kernel.axes[0])


def called(kernel: k.Kernel, order: k.Multiplied, opening: str, left: str, right: str) -> str:
    writer = Writer(kernel)
    writer.line(f"{opening}\n{left}\n{right}\n{used_rows(kernel, order)},")
    dtype = DType.F32 if order.scales else kernel.instructions[order.left].dtype
    write_finishing_function(writer, dtype)
    return writer.text()


def _is_packed(kernel: k.Kernel, register: int, inner: Axis) -> bool:
    """Whether neighbours along the inner axis come from the same loads."""
    if inner.extent % _THICKNESS:
        return False
    thick, copies = unrolled(kernel, {inner: _THICKNESS}, [register])
    return 0 < len(thick.loads_for(copies)) == len(kernel.loads_for([register]))


def _streamed(kernel: k.Kernel, order: k.Multiplied) -> Body:
    (batch, row, column), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.left].dtype
    chunks = -(-inner.extent // PRODUCT_CHUNK)
    rounds = -(-chunks // (_STREAMED_CHUNK_BYTES // (row.extent * PRODUCT_CHUNK * dtype.size)))
    together = -(-chunks // rounds)
    lanes = max(8, 64 // (1 << together.bit_length() - 1))
    thick, copies = unrolled(kernel, {inner: _THICKNESS, column: RUN}, [order.right])
    loaded_bytes = sum(kernel.buffers[load.buffer].size for load in thick.loads_for(copies))
    blocks = batch.extent * -(-column.extent // (lanes * RUN))
    # Few blocks leave registers to spare, and have no others to hide their waits.
    most = 8 if 2 * blocks <= PROCESSORS else 4
    fitting = (n for n in (most, 4) if inner.extent % (n * _THICKNESS) == 0)
    ahead = next((n for n in fitting if n * loaded_bytes <= most * _BYTES_A_SLOT), 2)
    shape = row.extent, column.extent, inner.extent
    kind = template("Streamed", c_type(dtype), "idx", *shape, lanes, together, _THICKNESS, ahead)
    left = reader(kernel, order.left, row, RUN, 1)
    right = reader(kernel, order.right, column, _THICKNESS, RUN)
    text = called(kernel, order, f"{kind}::run(", left, right)
    return Body(text, f"product/{dtype}/streamed", blocks, lanes * together)


def _tiled(kernel: k.Kernel, order: k.Multiplied, target: GpuTarget) -> Body:
    (batch, row, column), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.left].dtype
    element = c_type(dtype)
    scales = order.scales
    is_packed = not scales and dtype is DType.F32 and _is_packed(kernel, order.right, inner)
    left_lane = denser_axis(kernel, order.left, inner, row, 8)
    right_lane = column if is_packed else denser_axis(kernel, order.right, column, inner, 8)
    layout = "".join("k" if lane == inner else "x" for lane in (left_lane, right_lane))
    sides = (order.left, left_lane), (order.right, right_lane)
    in_runs = {(at, lane): reads_in_runs(kernel, [at], lane, RUN) for at, lane in sides}
    left_cost, right_cost = (0 if in_runs[side] else _LOADING_ALONE for side in sides)
    right_cost += point_cost(kernel, [order.right], column) / 2.5 if is_packed else 0
    reading = Reading(left_cost, right_cost + _TRANSPOSING * (layout == "xk"))
    shape = batch.extent, row.extent, column.extent, inner.extent
    tiling, way = choose_exact(*shape), Way.WHOLE
    if not scales:
        tiling, way = choose(dtype, *shape, reading, is_packed=is_packed)
    form = "unpacked" if is_packed else f"{tiling.name}/{layout}"

    def operand(register: int, outer: Axis, extent: int, lane: Axis) -> tuple[str, str]:
        """Its `Panel` type, and its reader."""
        share = extent * tiling.depth // tiling.threads
        length = RUN if share % RUN == 0 and in_runs[register, lane] else 1
        steps, across = (length, 1) if lane == inner else (1, length)
        if is_packed and register == order.right and lane != inner:
            steps = min(_THICKNESS, share // length)
        shares = extent, tiling.depth, tiling.threads, steps, across, int(lane == inner)
        panel = template("Panel", element, "idx", *shares, outer.extent, inner.extent)
        return panel, reader(kernel, register, outer, steps, across)

    left_panel, left = operand(order.left, row, tiling.rows, left_lane)
    right_panel, right = operand(order.right, column, tiling.columns, right_lane)
    own = tiling.thread_rows, tiling.thread_columns, int(tiling.totals_in_memory)
    settings = [element, "idx", left_panel, right_panel, *own]
    tiles = tiling.tiles(batch.extent, row.extent, column.extent)
    chunks = -(-inner.extent // PRODUCT_CHUNK)

    def body(call: str, variant: str, partials: int = 0, phases: tuple[int, ...] = ()) -> Body:
        text = called(kernel, order, f"{template('Tiled', *settings)}::{call}", left, right)
        resident = tiling.resident if tiling.limits_registers else 1
        launch = max(phases, default=tiles), tiling.threads, resident
        return Body(text, f"product/{variant}", *launch, partials * dtype.size, phases)

    if scales:
        settings.append(scales.chunk)
        return body(f"run_scaled({scale_functions(kernel, scales)},", f"exact/fma/{form}")
    if way is Way.WHOLE:
        return body("run(", f"{dtype}/{form}")
    arguments, variant = f"({batch.extent}, ({element}*)partials, phase,", f"{dtype}/{way.value}"
    if way is Way.RELAYED:
        leg, phases = relay(tiling, tiles, chunks, target.processors)
        call = template("run_relayed", phases[0], leg * PRODUCT_CHUNK) + arguments
        return body(call, variant, tiles * tiling.rows * tiling.columns, phases)
    count = point_count(kernel.axes)
    rounds, together = split_rounds(chunks, count * dtype.size)
    phases = (tiles * together, -(-count // tiling.threads)) * rounds
    call = template("run_split", together) + arguments
    return body(call, variant, (together + (rounds > 1)) * count, phases)
