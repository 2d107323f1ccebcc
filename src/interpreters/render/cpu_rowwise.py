"""A rowwise kernel on the host, with its vectors along the row."""

from __future__ import annotations

import math

from attrs import evolve

from effects.graph import DType
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Index
from interpreters.render.costs import point_cost, rowwise_lane
from interpreters.render.cpu_kernel import CpuKernel, InstructionSet
from interpreters.render.cpu_units import declare_lanes, lane_count, over_units
from interpreters.render.vector_writer import VectorWriter
from interpreters.render.writer import function_name, memory_type, template
from interpreters.runtime.memory import aligned

_TRANSPOSED_ROWS = 32
_MOST_TRANSPOSED = 4
"""So many tensors fit in a thread's scratch memory, and in its cache."""


def rowwise(source: k.Kernel, order: k.Rowwise, target: InstructionSet) -> CpuKernel:
    """Each fold, and then the stores, go along the row again, which stays in the cache."""
    inner, needed, dense = order.inner, source.stored_registers, rowwise_lane(source, order)
    width = math.gcd(lane_count(source, inner, target, needed), inner.extent)
    kernel, copying = _with_dense_rows(source, inner, dense, width)
    row, strip = (dense, _TRANSPOSED_ROWS) if copying else (kernel.axes[-1], 1)
    writer = VectorWriter(kernel, inner, width)
    end = f"one::op_minimum(start + {strip}, idx({row.extent}))"
    with over_units(writer, row, strip, []) as units:
        writer.line(copying)
        with writer.scope(f"for (idx {row.name} = start; {row.name} < {end}; ++{row.name})", row):
            for register in kernel.row_folds:
                _fold_freely(writer, register, inner)
            writer.store(stores=[each for each in kernel.stores if inner not in each.index.leaves])
            with writer.scope(f"for (idx at = 0; at < {inner.extent}; at += {width})"):
                declare_lanes(writer, inner, "at")
                writer.store(stores=[each for each in kernel.stores if inner in each.index.leaves])
    vectors = units * strip * inner.extent // width
    cost = vectors * point_cost(kernel, needed, inner, width, kernel.stores)
    return CpuKernel(writer.text(), f"rowwise/{'columns' if copying else 'rows'}", units, cost)


def _with_dense_rows(
    kernel: k.Kernel, inner: Axis, dense: Axis, width: int
) -> tuple[k.Kernel, str]:
    """What lies along `dense` is read from scratch memory. Also the code that copies it there."""
    registers = [
        register
        for register in kernel.needed_for(kernel.stored_registers)
        if isinstance(load := kernel.instructions[register].operation, k.Load)
        and dense != inner
        and load.index.slope(dense) == 1
        and inner in load.index.leaves
        and not k.registers_in(load.index)
        and kernel.buffers[load.buffer] is not DType.BOOL
    ][:_MOST_TRANSPOSED]
    pitch = inner.extent + 16  # uneven, to spread over cache sets
    place = Index.of(dense) % _TRANSPOSED_ROWS * pitch + Index.of(inner)
    instructions, buffers = list(kernel.instructions), list(kernel.buffers)
    writer, offset = VectorWriter(kernel, dense, width), 0
    for register in registers:
        number, dtype = len(buffers), instructions[register].dtype
        instructions[register] = k.Instruction(k.Load(number, place), (), dtype)
        buffers.append(dtype)
        writer.line(f"auto* const p{number} = ({memory_type(dtype)}*)(scratch + {offset});")
        offset += aligned(_TRANSPOSED_ROWS * pitch * dtype.size)
        copy = template(
            "many::copy_transposed", width, _TRANSPOSED_ROWS, dense.extent, inner.extent, pitch
        )
        reader = f"[&](idx {dense.name}_0, int {dense.name}_count_0, idx {inner.name}) INLINED"
        with writer.scope(f"{copy}(p{number}, start, {reader}", *kernel.axes, inner, closing="});"):
            writer.compute([register])
            writer.line(f"return {writer.operand(register)};")
    return evolve(kernel, instructions=tuple(instructions), buffers=tuple(buffers)), writer.text()


def _fold_freely(writer: VectorWriter, register: int, inner: Axis) -> None:
    instruction = writer.kernel.instructions[register]
    assert isinstance(instruction.operation, k.RowFold)
    (term,), name = instruction.operands, function_name(instruction.operation.fold)
    function = template("many::fold_freely", writer.width, inner.extent)
    writer.compute([term])
    writer.line(f"const auto folded{register} = {function}(")
    writer.line(f"[](auto a, auto b) {{ return many::{name}(a, b); }},")
    with writer.scope("[&](idx at) INLINED", closing="});"):
        declare_lanes(writer, inner, "at")
        writer.compute([term])
        writer.line(f"return {writer.operand(term)};")
    writer.define(register, f"folded{register}")
