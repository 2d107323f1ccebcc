"""Kernels as C++ functions over a range of units of work, which threads share out."""

from __future__ import annotations

from typing import assert_never

from attrs import evolve

from effects.graph import primitives as p
from interpreters.compiler import kernel as k
from interpreters.compiler.axes import refined
from interpreters.compiler.index import Axis, point_count
from interpreters.render import cpu_attention
from interpreters.render.costs import LAYOUTS, point_cost
from interpreters.render.cpu_kernel import CpuKernel, InstructionSet
from interpreters.render.cpu_product import most_vectors, product
from interpreters.render.cpu_rowwise import rowwise
from interpreters.render.cpu_units import declare_lanes, lane_count, over_units
from interpreters.render.headers import headers
from interpreters.render.vector_writer import VectorWriter
from interpreters.render.writer import (
    Writer,
    function_name,
    identity_literal,
    memory_type,
    template,
)
from interpreters.runtime.memory import aligned

_LOOP_COPIES = 4
"""A path's steps depend on each other, so several vectors of paths run interleaved."""
_WIDEST_STRIP = 32
_ROUNDS = 1024


def module_source(bodies: dict[str, str]) -> str:
    signature = "(char* const* pointers, idx first, idx last, const idx* blocks, char* scratch)"
    functions = (
        f'extern "C" void {name}{signature} {{\n{body}\n}}\n' for name, body in bodies.items()
    )
    return headers("host", "scalar", "vector", "host_product", *cpu_attention.HEADERS) + "".join(
        functions
    )


def variants(target: InstructionSet) -> set[str]:
    """Every variant that `render` can select. The proof suite has to reach each one."""
    orders = "independent", "running", "swept"
    return {
        *(f"{order}/{form}" for order in orders for form in ("scalar", "vector")),
        "independent/interleaved",
        "folded/columns",
        "folded/rows",
        *cpu_attention.VARIANTS,
        "phased",
        "alongside",
        "rowwise/columns",
        "rowwise/rows",
        "product/float32/patterned",
        "product/exact/patterned",
        "product/exact/windows/k",
        "product/exact/windows/x",
        *(f"product/exact/{most_vectors(target)}/{layout}" for layout in LAYOUTS),
        # Two lanes never pay for a pattern.
        *["product/float64/patterned"] * (target.vector_bytes > 16),
        *(
            f"product/{dtype}/streamed/{right}"
            for dtype in ("float32", "float64", "exact")
            for right in ("k", "x", "panels")
        ),
        *(
            f"product/{dtype}/{vectors}/{layout}"
            for dtype in ("float32", "float64")
            for vectors in range(1, most_vectors(target) + 1)
            for layout in LAYOUTS
        ),
    }


def render(kernel: k.Kernel, target: InstructionSet) -> CpuKernel:
    rendered = _selected(kernel, target)
    assert rendered.variant in variants(target), f"{rendered.variant} is not declared"
    return evolve(rendered, body=_pointers(kernel) + rendered.body)


def _selected(kernel: k.Kernel, target: InstructionSet) -> CpuKernel:
    match kernel.order:
        case k.Independent() | k.Running() | k.Swept():
            return _elementwise(kernel, target)
        case k.Folded():
            return _folded(kernel, kernel.order, target)
        case k.Multiplied():
            return product(kernel, kernel.order, target)
        case k.Attending():
            return cpu_attention.sweep(kernel, kernel.order, target)
        case k.Phased():
            return _phased(kernel, kernel.order, target)
        case k.Alongside(members=members):
            return _alongside(kernel, [_selected(member, target) for member in members])
        case k.Rowwise():
            return rowwise(refined(kernel), kernel.order, target)
        case _:
            assert_never(kernel.order)


def _pointers(kernel: k.Kernel) -> str:
    types = [
        "const " * (number not in kernel.written) + memory_type(dtype)
        for number, dtype in enumerate(kernel.buffers)
    ]
    return "".join(f"{t}* __restrict p{n} = ({t}*)pointers[{n}];\n" for n, t in enumerate(types))


def _gains_by_copies(kernel: k.Kernel) -> bool:
    """Copies cost compile time, and a loop that stops early lasts as long as its slowest lane."""
    loops = [each for each in kernel.instructions if isinstance(each.operation, p.Loop)]
    conditions = (kernel.instructions[each.operands[1]].operation for each in loops)
    return bool(loops) and all(isinstance(each, p.Constant) for each in conditions)


def _elementwise(flat: k.Kernel, target: InstructionSet) -> CpuKernel:
    order = flat.order
    needed = flat.stored_registers + ([order.term] if isinstance(order, k.Running) else [])
    steps = order.inner.extent if isinstance(order, k.Running | k.Swept) else 1
    points = point_count(flat.axes)

    def cost(kernel: k.Kernel, lane: Axis, width: int) -> float:
        vectors = points // lane.extent * -(-lane.extent // width)
        each = point_cost(kernel, needed, lane if width > 1 else None, width, kernel.stores)
        # Walking any axis but the last jumps through memory.
        return vectors * steps * each * (1 if lane == kernel.axes[-1] else 1.5)

    split = refined(flat)
    choices = [(split, split.axes[-1], 1)] + [
        (kernel, lane, lane_count(kernel, lane, target, needed))
        for kernel in (split, flat)
        for lane in reversed(kernel.axes)
        if lane.extent > 1
    ]
    kernel, lane, width = min(choices, key=lambda choice: cost(*choice))
    interleaves = width > 1 and lane.extent >= _LOOP_COPIES * width and _gains_by_copies(kernel)
    copies = _LOOP_COPIES if interleaves else 1
    writer = VectorWriter(kernel, lane, width, copies) if width > 1 else Writer(kernel)
    with over_units(writer, lane, width * copies, needed) as units:
        if isinstance(writer, VectorWriter):
            declare_lanes(writer, lane, "start")
        else:
            writer.line(f"const idx {lane.name} = start;")
            writer.know(lane)
        if isinstance(order, k.Running | k.Swept):
            writer.in_order(order)
        else:
            writer.store()
    form = "scalar" if width == 1 else "interleaved" if interleaves else "vector"
    variant = f"{type(order).__name__.lower()}/{form}"
    return CpuKernel(writer.text(), variant, units, cost(kernel, lane, width))


def _folded(kernel: k.Kernel, order: k.Folded, target: InstructionSet) -> CpuKernel:
    (row, block), inner = kernel.axes, order.inner
    needed = [order.term, *kernel.stored_registers]
    width = min(lane_count(kernel, lane, target, needed) for lane in (row, inner))
    length = min(inner.extent, p.REDUCE_BLOCK)
    lanes = order.tree_width
    # The tree's lanes are then vectors in memory, each of which is cleared and later folded.
    down_columns = length * point_cost(kernel, [order.term], row, width, across=inner) + 2 * lanes
    one_row = -(-length // width) * point_cost(kernel, [order.term], inner, width) + 16
    along_rows = min(width, row.extent) * one_row
    dtype = kernel.instructions[order.term].dtype
    fold = f"[](auto a, auto b) {{ return many::{function_name(order.fold)}(a, b); }}"
    span = f"{block.name} * {p.REDUCE_BLOCK}, {inner.extent}"
    arguments = f"{identity_literal(order.fold, dtype)}, {fold}, {span}"

    writer = VectorWriter(kernel, row, width)
    vectors = -(-row.extent // width)
    cost = block.extent * vectors * min(down_columns, along_rows)
    if along_rows < down_columns:
        with over_units(writer, row, width, []) as units:
            declare_lanes(writer, row, "start")
            writer.line(_fold_rows(kernel, order, width, arguments))
            writer.store()
        return CpuKernel(writer.text(), "folded/rows", units, cost)
    strip = min(_WIDEST_STRIP, -(-vectors * block.extent // 4), vectors) if length > lanes else 1
    with over_units(writer, row, width * strip, []) as units:
        function = template("many::fold_columns", width, lanes, strip, row.extent)
        writer.line(f"{function}(start, {arguments},")
        with writer.scope("[&](idx i_0, int i_count_0, idx k) INLINED", row, inner, closing="},"):
            writer.compute([order.term])
            writer.line(f"return {writer.operand(order.term)};")
        with writer.scope("[&](idx i_0, int i_count_0, auto combined) INLINED", row, closing="});"):
            writer.store()
    return CpuKernel(writer.text(), "folded/columns", units, cost)


def _fold_rows(kernel: k.Kernel, order: k.Folded, width: int, arguments: str) -> str:
    writer = VectorWriter(kernel, order.inner, width)
    header = f"const auto combined = many::each_rolled<{width}>(i_count_0, [&](int member) INLINED"
    with writer.scope(header, *kernel.axes, closing="});"):
        writer.line("const idx i = i_0 + member;")
        writer.compute([order.term])
        fold = f"return many::fold_row<{width}>({arguments}, [&](idx k_0, int k_count_0) INLINED"
        with writer.scope(fold, order.inner, closing="});"):
            writer.compute([order.term])
            writer.line(f"return {writer.operand(order.term)};")
    return writer.text()


def _phased(kernel: k.Kernel, order: k.Phased, target: InstructionSet) -> CpuKernel:
    (group,), writer, offset = kernel.axes, Writer(kernel), 0
    for number, size in enumerate(order.private_bytes, len(kernel.buffers)):
        element = memory_type(order.phases[0].buffers[number])
        writer.line(f"{element}* __restrict p{number} = ({element}*)(scratch + {offset});")
        offset += aligned(size)
    phases = [_selected(phase, target) for phase in order.phases]
    with writer.scope("for (idx g = first; g < last; ++g)"):
        for phase in phases:
            with writer.scope(""):
                writer.line(f"constexpr idx first = 0, last = {phase.work};\n{phase.body}")
    cost = group.extent * sum(phase.cost for phase in phases)
    return CpuKernel(writer.text(), "phased", group.extent, cost)


def _alongside(kernel: k.Kernel, members: list[CpuKernel]) -> CpuKernel:
    """A unit of work is an equal share of each member's."""
    writer = Writer(kernel)
    writer.line("const idx first_round = first, last_round = last;")
    for member in members:
        share = template("share_before", member.work, _ROUNDS)
        with writer.scope(""):
            writer.line(f"const idx first = {share}(first_round), last = {share}(last_round);")
            writer.line(member.body)
    return CpuKernel(writer.text(), "alongside", _ROUNDS, sum(member.cost for member in members))
