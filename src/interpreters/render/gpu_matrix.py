"""An exact product on matrix units: the arguments of `gpu_matrix.h` and `gpu_warpgroups.h`."""

from __future__ import annotations

import math
from typing import final

from attrs import evolve, frozen

from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Index
from interpreters.render import gpu_mfma, matrix_tilings
from interpreters.render.costs import LAYOUTS, denser_axis, point_cost
from interpreters.render.gpu_body import Body, BulkCopies, TensorMap
from interpreters.render.gpu_product import reader, used_rows
from interpreters.render.gpu_target import GpuTarget, MatrixInstructions
from interpreters.render.matrix_tilings import DEPTH
from interpreters.render.run_writer import RUN, RunWriter, reads_in_runs
from interpreters.render.unrolling import unrolled
from interpreters.render.writer import Writer, scale_functions, template

_ALIGNED = 8
"""The copy engine, like the widest load, starts only at a multiple of this many elements."""
_MOST_PLANES = 1 << 31
_LIGHT_FINISH = 24


def variants(target: GpuTarget) -> set[str]:
    if target.matrix_instructions is MatrixInstructions.MFMA:
        return gpu_mfma.variants(target)
    sides = matrix_tilings.warp_sides(target)
    found = {f"mma/{side}x{side}/{layout}" for side in sides for layout in LAYOUTS}
    if target.matrix_instructions is MatrixInstructions.WARPGROUP:
        found |= {
            f"wgmma/{tiling.name}/{layout}"
            for layout in LAYOUTS
            for tiling in matrix_tilings.for_layout(layout)
        }
    return {f"product/exact/{variant}" for variant in found}


def matrix_product(
    kernel: k.Kernel, order: k.Multiplied, scales: k.Scales, target: GpuTarget
) -> Body:
    _, row, column = kernel.axes
    if target.matrix_instructions is MatrixInstructions.MFMA:
        return gpu_mfma.product(kernel, order, scales, target)
    if target.matrix_instructions is MatrixInstructions.WARPGROUP:
        left = _strided(kernel, order.left, row, order.inner)
        right = _strided(kernel, order.right, column, order.inner)
        if left and right:
            return _by_warpgroups(kernel, order, scales, left, right, target)
    return _by_warps(kernel, order, scales, target)


def finishing(kernel: k.Kernel) -> tuple[str, str]:
    """The `Patch` type, and its `finish`."""
    column = kernel.axes[2]
    length = RUN if column.extent % RUN == 0 and not kernel.has_loop else 1
    is_light = point_cost(kernel, kernel.stored_registers, column) <= _LIGHT_FINISH
    extents = (axis.extent for axis in kernel.axes[1:])
    patch = template("Patch", "idx", *extents, length, 4 if is_light else 1)
    wide = kernel if kernel.has_loop else unrolled(kernel, {column: length})[0]
    writer = Writer(wide) if kernel.has_loop else RunWriter(wide)
    results = {
        register: instruction.operation.copy
        for register, instruction in enumerate(wide.instructions)
        if isinstance(instruction.operation, k.Combined)
    }
    addresses = (
        r for load in wide.loads_for(wide.stored_registers) for r in k.registers_in(load.index)
    )
    with writer.scope("[&](idx b, idx i, idx j)", *wide.axes):
        if isinstance(writer, RunWriter) and results.keys().isdisjoint(wide.needed_for(addresses)):
            writer.fetch()
        with writer.scope(f"return [=](const Run<f32, {length}> results)", closing="};"):
            for register, copy in results.items():
                writer.define(register, f"results.at[{copy}]")
            writer.store()
    return patch, writer.text()


def _by_warps(kernel: k.Kernel, order: k.Multiplied, scales: k.Scales, target: GpuTarget) -> Body:
    (batch, row, column), inner = kernel.axes, order.inner
    side = matrix_tilings.warp_side(target, batch.extent, row.extent, column.extent)
    threads, panels, readers, layout = 2 * side, [], [], ""
    for register, outer in (order.left, row), (order.right, column):
        lane = denser_axis(kernel, register, inner, outer, _ALIGNED)
        length = _ALIGNED if reads_in_runs(kernel, [register], lane, _ALIGNED) else 1
        shares = side, threads, length, int(lane == inner)
        panels.append(template("HalfPanel", "idx", *shares, outer.extent, inner.extent))
        steps, across = (length, 1) if lane == inner else (1, length)
        readers.append(reader(kernel, register, outer, steps, across))
        layout += "k" if lane == inner else "x"
    patch, finish = finishing(kernel)
    kind = template("Warps", "idx", *panels, patch, scales.chunk)
    lines = [f"{kind}::run({scale_functions(kernel, scales)},", *readers]
    text = "\n".join([*lines, f"{used_rows(kernel, order)},", f"{finish});"])
    tiles = batch.extent * -(-row.extent // side) * -(-column.extent // side)
    variant = f"product/exact/mma/{side}x{side}/{layout}"
    return Body(text, variant, tiles, threads, headers=("gpu_matrix",))


@final
@frozen
class _Strided:
    """An operand that the copy engine can read: a plain matrix in each of some planes."""

    along_inner: bool
    whole: TensorMap
    plane: str
    """The function from a position in the batch to its plane."""

    def boxes(self, extent: int, sharers: int) -> tuple[str, TensorMap]:
        """Its `Boxes` type, and the map that copies one block's share of them."""
        lines = (extent if self.along_inner else DEPTH) // sharers
        kind = template("Boxes", extent, int(self.along_inner), sharers)
        return kind, evolve(self.whole, box=(DEPTH, lines, 1))


def _strided(kernel: k.Kernel, register: int, outer: Axis, inner: Axis) -> _Strided | None:
    load = kernel.instructions[register].operation
    if not isinstance(load, k.Load):
        return None
    slopes = {axis: load.index.slope(axis) for axis in (inner, outer)}
    dense, other = (inner, outer) if slopes[inner] == 1 else (outer, inner)
    pitch = slopes[other] if other.extent > 1 else -(-dense.extent // _ALIGNED) * _ALIGNED
    start = load.index + Index.of(dense) * -1 + Index.of(other) * -pitch
    sources = set(start.leaves).union(*(kernel.sources[r] for r in k.registers_in(start)))
    factors = [factor for _, factor in start.terms]
    if inner in sources or outer in sources or pitch < dense.extent or min(factors, default=0) < 0:
        return None
    if any(each % _ALIGNED for each in (pitch, start.offset, *factors)):
        return None
    apart = math.gcd(*factors) or pitch
    plane = (start + -start.offset) // apart
    if max(plane.highest, dense.extent, other.extent) >= _MOST_PLANES // 2:
        return None
    writer = Writer(kernel)
    with writer.scope("[&](idx b)", kernel.axes[0]):
        writer.compute(k.registers_in(plane))
        writer.line(f"return {writer.index(plane)};")
    extents = dense.extent, other.extent, plane.highest + 1
    whole = TensorMap(load.buffer, 2 * start.offset, extents, (2 * pitch, 2 * apart), extents)
    return _Strided(dense == inner, whole, writer.text())


def multiplying(columns: int, layout: str) -> str:
    """The function that starts one instruction. Assembly has to name each of its registers."""
    count = columns // 2
    places = ", ".join(f"%{at}" for at in range(count))
    registers = ", ".join(f'"+f"(parts[{at}])' for at in range(count))
    transposed = ", ".join(str(int(each == "x")) for each in layout)
    return (
        f"[](f32 (&parts)[{count}], u64 left, u64 right, int adds) {{\n"
        f'asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{count + 2}, 0; "\n'
        f'"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 "\n'
        f'"{{{places}}}, %{count}, %{count + 1}, adds, 1, 1, {transposed}; }}"\n'
        f': {registers} : "l"(left), "l"(right), "r"(adds));\n}}'
    )


def _by_warpgroups(
    kernel: k.Kernel,
    order: k.Multiplied,
    scales: k.Scales,
    left: _Strided,
    right: _Strided,
    target: GpuTarget,
) -> Body:
    shape = [axis.extent for axis in (*kernel.axes, order.inner)]
    layout = "".join("k" if each.along_inner else "x" for each in (left, right))
    loads = kernel.loads_for(kernel.stored_registers)
    has_residual = any(load.index.leaves.issuperset(kernel.axes[1:]) for load in loads)
    tiling = matrix_tilings.choose(layout, shape, has_residual=has_residual)
    left_boxes, left_map = left.boxes(tiling.rows, 1)
    right_boxes, right_map = right.boxes(tiling.columns, tiling.cluster)
    patch, finish = finishing(kernel)
    stages, shared_bytes = tiling.stages(target.shared_bytes)
    settings = left_boxes, right_boxes, patch, *shape, scales.chunk, stages, shared_bytes
    arguments = [
        "map0, map1",
        multiplying(tiling.columns, layout),
        left.plane,
        right.plane,
        scale_functions(kernel, scales),
        used_rows(kernel, order),
        finish,
    ]
    text = template("Warpgroups", "idx", *settings) + "::run(" + ",\n".join(arguments) + ");"
    clusters = min(tiling.tiles(*shape[:3]), target.processors // tiling.cluster)
    return Body(
        text,
        f"product/exact/wgmma/{tiling.name}/{layout}",
        clusters * tiling.cluster,
        tiling.threads,
        headers=("gpu_matrix", "gpu_warpgroups"),
        bulk=BulkCopies((left_map, right_map), shared_bytes, tiling.cluster),
    )
