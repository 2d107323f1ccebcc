"""An exact product on AMD's matrix units: the arguments of `gpu_mfma.h`."""

from __future__ import annotations

from effects.graph import DType
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis
from interpreters.render.costs import LAYOUTS, denser_axis
from interpreters.render.gpu_body import THREADS, Body, write_finishing_function
from interpreters.render.gpu_product import reader, used_rows
from interpreters.render.gpu_target import GpuTarget
from interpreters.render.matrix_tilings import warp_side, warp_sides
from interpreters.render.run_writer import reads_in_runs
from interpreters.render.writer import Writer, scale_functions, template

_WIDEST_LOAD = 8
"""In elements."""


def variants(target: GpuTarget) -> set[str]:
    return {_variant(side, layout) for side in warp_sides(target) for layout in LAYOUTS}


def _variant(side: int, layout: str) -> str:
    return f"product/exact/mfma/{side}x{side}/{layout}"


def product(kernel: k.Kernel, order: k.Multiplied, scales: k.Scales, target: GpuTarget) -> Body:
    (batch, row, column), inner = kernel.axes, order.inner
    side = warp_side(target, batch.extent, row.extent, column.extent)

    def operand(register: int, outer: Axis) -> tuple[str, str, str]:
        """Its `Lines` type, its reader, and its letter in the layout."""
        lane = denser_axis(kernel, register, inner, outer, _WIDEST_LOAD)
        length = _WIDEST_LOAD if reads_in_runs(kernel, [register], lane, _WIDEST_LOAD) else 1
        run = (length, 1) if lane == inner else (1, length)
        kind = template("Lines", "idx", side, *run, int(lane == inner), outer.extent, inner.extent)
        return kind, reader(kernel, register, outer, *run), "k" if lane == inner else "x"

    operands = operand(order.left, row), operand(order.right, column)
    kinds, readers, layout = zip(*operands, strict=True)
    writer = Writer(kernel)
    writer.line(template("Wavefronts", "idx", *kinds, scales.chunk) + "::run(")
    writer.line("\n".join([f"{scale_functions(kernel, scales)},", *readers]))
    writer.line(f"{used_rows(kernel, order)},")
    write_finishing_function(writer, DType.F32)
    tiles = batch.extent * -(-row.extent // side) * -(-column.extent // side)
    variant = _variant(side, "".join(layout))
    return Body(writer.text(), variant, tiles, THREADS, resident=2, headers=("gpu_mfma",))
