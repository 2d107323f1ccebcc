"""What the host's renderers share: units of work, and the vector lanes within one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, point_count
from interpreters.render.cpu_kernel import InstructionSet
from interpreters.render.vector_writer import VectorWriter
from interpreters.render.writer import (
    Writer,
)


def lane_count(
    kernel: k.Kernel, lane: Axis, target: InstructionSet, registers: Iterable[int]
) -> int:
    """As many lanes as let the widest vector fit in a register."""
    varying = (r for r in kernel.needed_for(registers) if lane in kernel.sources[r])
    sizes = [kernel.instructions[register].dtype.size for register in varying]
    stored = [kernel.buffers[buffer].size for buffer in kernel.written]
    return target.vector_bytes // max(4, *sizes, *stored)


def declare_lanes(writer: VectorWriter, lane: Axis, start: str) -> None:
    """Declare the lane axis and its counts, for vectors side by side from `start`."""
    whole = lane.extent % (writer.width * writer.copies) == 0
    for copy in range(writer.copies):
        name = f"{lane.name}_{copy}"
        count = writer.width if whole else f"lanes_left({lane.extent} - {name}, {writer.width})"
        writer.line(f"const idx {name} = {start} + {copy * writer.width};")
        writer.line(f"const int {lane.name}_count_{copy} = {count};")
    writer.know(lane)


@contextmanager
def over_units(writer: Writer, lane: Axis, span: int, hoisted: list[int]) -> Iterator[int]:
    """Visit each unit: `span` points along `lane`. Gives their number; the body declares `lane`."""
    outer = [axis for axis in writer.kernel.axes if axis != lane]
    per_row = -(-lane.extent // span)
    writer.compute(hoisted)
    with writer.scope("for (idx unit = first; unit < last;)", *outer):
        writer.line(f"const idx row = quotient(unit, {per_row});")
        for number, axis in enumerate(outer):
            below = math.prod(later.extent for later in outer[number + 1 :])
            writer.line(f"const idx {axis.name} = modulo(quotient(row, {below}), {axis.extent});")
        writer.compute(hoisted)
        writer.line(f"const idx end = one::op_minimum(last, (row + 1) * {per_row});")
        start = f"idx start = (unit - row * {per_row}) * {span}"
        with writer.scope(f"for ({start}; unit < end; ++unit, start += {span})"):
            yield per_row * point_count(outer)
