"""Kernels as GPU functions. The same text serves CUDA and HIP; only the dialect header differs."""

from __future__ import annotations

import math
from typing import assert_never, final

from attrs import evolve, frozen

from effects.graph import DType
from effects.graph import primitives as p
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Clamped, Index, Quotient, Remainder
from interpreters.render.costs import denser_axis, point_cost
from interpreters.render.headers import headers
from interpreters.render.run_writer import RUN, RunWriter, reads_in_runs
from interpreters.render.tilings import TILINGS, choose
from interpreters.render.writer import Writer, c_type, function_name, identity_literal, memory_type

THREADS = 256
_FULL_GPU = 1 << 18
"""About this many threads keep a large GPU busy."""


@final
@frozen
class GpuKernel:
    definition: str
    """The function, with `NAME` for its name."""
    variant: str
    blocks: int
    threads: int
    partial_bytes: int = 0
    """If not 0, the function takes this much memory and a phase as further arguments.

    Phase 0 fills that memory, on `blocks`, and phase 1 adds it up, on `adding_blocks`.
    """
    adding_blocks: int = 0


def module_source(dialect: str, definitions: dict[str, str]) -> str:
    functions = (text.replace("NAME", name, 1) for name, text in definitions.items())
    return headers(dialect, "scalar", "gpu") + "".join(functions)


def variants() -> set[str]:
    """Every variant that `render` can select. The proof suite has to reach each one."""
    return {
        "independent/single",
        "independent/unrolled",
        "independent/runs",
        "running/sequential",
        "swept/sequential",
        "swept/atomic",
        "folded/columns",
        "folded/rows",
        *(
            f"product/{dtype}/{tiling.rows}x{tiling.columns}/{layout}"
            for dtype, tilings in TILINGS.items()
            for tiling in tilings
            for layout in ("kk", "kx", "xk", "xx")
        ),
        *(f"product/{dtype}/split" for dtype in TILINGS),
    }


def render(kernel: k.Kernel) -> GpuKernel:
    rendered = _selected(kernel)
    assert rendered.variant in variants(), f"{rendered.variant} is not declared"
    return rendered


def _selected(kernel: k.Kernel) -> GpuKernel:
    match kernel.order:
        case k.Independent():
            return _independent(kernel)
        case k.Swept(increment=int(increment)):
            return _atomic(kernel, kernel.order.inner, increment)
        case k.Running() | k.Swept():
            return _sequential(kernel, kernel.order)
        case k.Folded():
            return _folded(kernel, kernel.order)
        case k.Multiplied():
            return _product(kernel, kernel.order)
        case _:
            assert_never(kernel.order)


def _largest(index: Index) -> int:
    nested = [a.of for a in index.atoms() if isinstance(a, Quotient | Remainder | Clamped)]
    return max(max(each.highest, -each.lowest) + abs(each.offset) for each in [index, *nested])


def _finished(
    writer: Writer,
    variant: str,
    blocks: int,
    threads: int = THREADS,
    resident: int = 1,
    further_parameters: str = "",
) -> GpuKernel:
    kernel = writer.kernel
    inner = 1 if isinstance(kernel.order, k.Independent) else kernel.order.inner.extent
    extents = [blocks * threads * writer.copies, inner, *(axis.extent for axis in kernel.axes)]
    is_wide = max([*extents, *map(_largest, kernel.indices())]) >= (1 << 31) - (1 << 12)
    parameters = ", ".join(
        f"{'const ' * (n not in kernel.written)}{memory_type(dtype)}* __restrict__ p{n}"
        for n, dtype in enumerate(kernel.buffers)
    )
    bounds = (
        f"__launch_bounds__({threads}, {resident})"
        if resident > 1
        else f"__launch_bounds__({threads})"
    )
    definition = (
        f'extern "C" __global__ void {bounds} NAME({parameters}{further_parameters}) {{\n'
        f"typedef {'i64' if is_wide else 'i32'} idx;\n{writer.text()}\n}}\n"
    )
    return GpuKernel(definition, variant, blocks, threads)


def _thread_per_point(writer: Writer, axes: tuple[Axis, ...]) -> tuple[int, int]:
    """Declare `axes` from the thread's number. Gives the blocks and their size."""
    points = math.prod(axis.extent for axis in axes)
    # Smaller blocks spread little work over more of the GPU.
    threads = THREADS if points >= _FULL_GPU else 64
    writer.line(f"const idx point = idx(blockIdx.x) * {threads} + idx(threadIdx.x);")
    writer.line(f"if (point >= {points}) return;")
    for number, axis in enumerate(axes):
        below = math.prod(later.extent for later in axes[number + 1 :])
        coordinate = f"quotient(point, {below})"
        if number:
            coordinate = f"modulo({coordinate}, {axis.extent})"
        writer.line(f"const idx {axis.name} = {coordinate};")
    writer.know(*axes)
    return -(-points // threads), threads


def _independent(kernel: k.Kernel) -> GpuKernel:
    (axis,) = kernel.axes
    light = not kernel.has_loop and point_cost(kernel, kernel.stored_registers) < 100
    if not light or axis.extent < 2 * _FULL_GPU:
        writer = Writer(kernel)
        blocks, threads = _thread_per_point(writer, kernel.axes)
        writer.store()
        return _finished(writer, "independent/single", blocks, threads)
    # Memory is the limit here, so each thread keeps several loads in flight.
    if reads_in_runs(kernel, kernel.stored_registers, axis):
        writer = RunWriter(kernel, axis)
        blocks, threads = _thread_per_point(writer, (Axis(axis.name, axis.extent // RUN),))
        writer.know(axis)
        writer.store()
        return _finished(writer, "independent/runs", blocks, threads)
    writer = Writer(kernel, axis, copies=4)
    span = THREADS * writer.copies
    for copy in range(writer.copies):
        point = f"idx(blockIdx.x) * {span} + {copy * THREADS} + idx(threadIdx.x)"
        writer.line(f"const idx point_{copy} = {point};")
        last = f"one::op_minimum(point_{copy}, idx({axis.extent - 1}))"
        writer.line(f"const idx i_{copy} = {last if axis.extent % span else f'point_{copy}'};")
    writer.know(axis)
    writer.store(f"if (point_{{copy}} < {axis.extent}) " if axis.extent % span else "")
    return _finished(writer, "independent/unrolled", -(-axis.extent // span))


def _atomic(kernel: k.Kernel, inner: Axis, increment: int) -> GpuKernel:
    (batch, column), (store,) = kernel.axes, kernel.stores
    writer = Writer(kernel)
    blocks, threads = _thread_per_point(writer, (batch, inner, column))
    writer.compute([increment, *k.registers_in(store.index)])
    target = f"p{store.buffer} + {writer.index(store.index)}"
    writer.line(f"add_atomically({target}, {writer.name(increment)});")
    return _finished(writer, "swept/atomic", blocks, threads)


def _sequential(kernel: k.Kernel, order: k.Running | k.Swept) -> GpuKernel:
    writer = Writer(kernel)
    blocks, threads = _thread_per_point(writer, kernel.axes)
    writer.in_order(order)
    return _finished(writer, f"{type(order).__name__.lower()}/sequential", blocks, threads)


def _finishing_function(writer: Writer, dtype: DType) -> None:
    axes = writer.kernel.axes
    parameters = ", ".join(f"idx {axis.name}" for axis in axes)
    with writer.scope(f"[&]({parameters}, {c_type(dtype)} combined)", *axes, closing="});"):
        writer.store()


def _folded(kernel: k.Kernel, order: k.Folded) -> GpuKernel:
    (row, block), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.term].dtype
    lanes = min(p.REDUCE_LANES, 1 << (inner.extent - 1).bit_length())
    if denser_axis(kernel, order.term, inner, row, 8) == inner:
        form, blocks = "rows", -(-row.extent * block.extent * lanes // THREADS)
    else:
        form, blocks = "columns", -(-row.extent * min(lanes, 8) // THREADS) * block.extent
    writer = Writer(kernel)
    element = c_type(dtype)
    writer.line(f"fold_{form}<idx, {lanes}, {row.extent}, {inner.extent}>(")
    writer.line(f"{identity_literal(order.fold, dtype)},")
    writer.line(
        f"[]({element} a, {element} b) {{ return one::{function_name(order.fold)}(a, b); }},"
    )
    with writer.scope("[&](idx i, idx k)", row, inner, closing="},"):
        writer.compute([order.term])
        writer.line(f"return {writer.name(order.term)};")
    _finishing_function(writer, dtype)
    return _finished(writer, f"folded/{form}", blocks)


def _product(kernel: k.Kernel, order: k.Multiplied) -> GpuKernel:
    (batch, row, column), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.left].dtype
    tiling, splits = choose(dtype, batch.extent, row.extent, column.extent, inner.extent)
    lanes = (
        denser_axis(kernel, order.left, inner, row, 8),
        denser_axis(kernel, order.right, column, inner, 8),
    )
    operands = zip(
        (order.left, order.right), (row, column), (tiling.rows, tiling.columns), lanes, strict=True
    )
    panels, functions = [], []
    for register, outer, extent, lane in operands:
        in_runs = extent * tiling.depth >= RUN * tiling.threads and reads_in_runs(
            kernel, [register], lane
        )
        part = RunWriter(kernel, lane) if in_runs else Writer(kernel)
        with part.scope(f"[&](idx b, idx {outer.name}, idx k)", batch, outer, inner, closing="},"):
            part.compute([register])
            values = ", ".join(part.name(register, copy) for copy in range(part.copies))
            part.line(f"return Run<{c_type(dtype)}, {part.copies}>{{{{{values}}}}};")
        functions.append(part.text())
        settings = (extent, tiling.depth, tiling.threads, part.copies, int(lane == inner))
        panels.append(
            _template("Panel", c_type(dtype), "idx", *settings, outer.extent, inner.extent)
        )
    writer = Writer(kernel)
    shares = (tiling.thread_rows, tiling.thread_columns, int(tiling.totals_in_memory))
    writer.line(_template("Product", c_type(dtype), "idx", *panels, *shares) + "::")
    writer.line(f"run_split({batch.extent}, partials, phase," if splits else "run(")
    writer.line("\n".join(functions))
    _finishing_function(writer, dtype)
    layout = "".join("k" if lane == inner else "x" for lane in lanes)
    variant = f"product/{dtype}/{tiling.rows}x{tiling.columns}/{layout}"
    tiles = tiling.tiles(batch.extent, row.extent, column.extent)
    shape = tiling.threads, tiling.blocks_per_processor
    if not splits:
        return _finished(writer, variant, tiles, *shape)
    chunks, count = -(-inner.extent // p.PRODUCT_CHUNK), math.prod(a.extent for a in kernel.axes)
    further = f", {c_type(dtype)}* __restrict__ partials, i64 phase"
    split = _finished(writer, f"product/{dtype}/split", tiles * chunks, *shape, further)
    size_bytes = chunks * count * dtype.size
    return evolve(split, partial_bytes=size_bytes, adding_blocks=-(-count // tiling.threads))


def _template(name: str, *arguments: object) -> str:
    return f"{name}<{', '.join(map(str, arguments))}>"
