"""Kernels as GPU functions. The same text serves CUDA and HIP; only the dialect header differs."""

from __future__ import annotations

import math
from typing import assert_never, final

from attrs import frozen

from effects.graph import DType
from effects.graph import primitives as p
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Clamped, Index, Quotient, Remainder
from interpreters.render.costs import denser_axis, point_cost
from interpreters.render.headers import headers
from interpreters.render.writer import Writer, c_type, function_name, identity_literal, memory_type

THREADS = 256
_FULL_GPU = 1 << 18
"""About this many threads keep a large GPU busy."""
_ENOUGH_TILES = 100


@final
@frozen
class Tiling:
    """A block computes `rows` by `columns` of a product, `depth` inner steps at a time."""

    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    blocks_per_processor: int = 1
    totals_in_memory: bool = False

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)


TILINGS = {
    DType.F32: (
        Tiling(128, 128, 16, 8, 8),
        Tiling(64, 64, 16, 4, 4),
        Tiling(32, 32, 32, 2, 2),
        Tiling(16, 16, 64, 1, 1),
    ),
    DType.F64: (Tiling(64, 64, 8, 4, 4), Tiling(16, 16, 32, 1, 1)),
}
"""From the largest down. Each fits the 48 KiB of shared memory that every target has."""


@final
@frozen
class GpuKernel:
    definition: str
    """The function, with `NAME` for its name."""
    variant: str
    blocks: int
    threads: int


def module_source(dialect: str, definitions: dict[str, str]) -> str:
    functions = (text.replace("NAME", name, 1) for name, text in definitions.items())
    return headers(dialect, "scalar", "gpu") + "".join(functions)


def variants() -> set[str]:
    """Every variant that `render` can select. The proof suite has to reach each one."""
    return {
        "independent/single",
        "independent/unrolled",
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
    writer: Writer, variant: str, blocks: int, threads: int = THREADS, resident: int = 1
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
        f'extern "C" __global__ void {bounds} NAME({parameters}) {{\n'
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


def _function_of(writer: Writer, register: int, *axes: Axis) -> None:
    parameters = ", ".join(f"idx {axis.name}" for axis in axes)
    with writer.scope(f"[&]({parameters})", *axes, closing="},"):
        writer.compute([register])
        writer.line(f"return {writer.name(register)};")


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
    _function_of(writer, order.term, row, inner)
    _finishing_function(writer, dtype)
    return _finished(writer, f"folded/{form}", blocks)


def _product(kernel: k.Kernel, order: k.Multiplied) -> GpuKernel:
    (batch, row, column), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.left].dtype

    def tiles(tiling: Tiling) -> int:
        return batch.extent * -(-row.extent // tiling.rows) * -(-column.extent // tiling.columns)

    def suits(tiling: Tiling) -> bool:
        mostly_used = 2 * row.extent > tiling.rows and 2 * column.extent > tiling.columns
        return mostly_used and tiles(tiling) >= _ENOUGH_TILES

    tiling = next(filter(suits, TILINGS[dtype]), TILINGS[dtype][-1])
    along_inner = [
        denser_axis(kernel, order.left, inner, row, 8) == inner,
        denser_axis(kernel, order.right, column, inner, 8) == inner,
    ]
    settings = [
        *(tiling.rows, tiling.columns, tiling.depth, tiling.thread_rows, tiling.thread_columns),
        *(str(each).lower() for each in [tiling.totals_in_memory, *along_inner]),
        *(row.extent, column.extent, inner.extent),
    ]
    writer = Writer(kernel)
    writer.line(f"Product<{c_type(dtype)}, idx, {', '.join(map(str, settings))}>::run(")
    _function_of(writer, order.left, batch, row, inner)
    _function_of(writer, order.right, batch, column, inner)
    _finishing_function(writer, dtype)
    layout = "".join("k" if each else "x" for each in along_inner)
    variant = f"product/{dtype}/{tiling.rows}x{tiling.columns}/{layout}"
    return _finished(writer, variant, tiles(tiling), tiling.threads, tiling.blocks_per_processor)
