"""A rowwise kernel on a GPU. A few threads share each row, and hold it in their registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from interpreters.compiler import kernel as k
from interpreters.compiler.axes import refined
from interpreters.compiler.index import Axis, Index, point_count
from interpreters.compiler.rowwise import GROUP
from interpreters.render.costs import first_term, rowwise_lane
from interpreters.render.gpu_body import THREADS, Body, declare_axes
from interpreters.render.run_writer import RUN, RunWriter, reads_in_runs
from interpreters.render.writer import c_type, function_name, template

VARIANTS = {"rowwise/rows", "rowwise/columns", "rowwise/column-runs"}

_Point: TypeAlias = Mapping[Axis, Index]

_SHUFFLING = 32
_ELEMENTS = 32
"""About this many to a thread, which keeps enough loads in flight."""
_MOST_LOADS = 3
"""With more for each element, or with two whole tensors, registers are left for half as many."""
_FEWEST_SIDE_BY_SIDE = 4
"""So many threads read a whole cache line."""
_TOGETHER = 4
"""A thread works out this many terms at a time. With all at once, its registers would spill."""
_RESIDENT = 3


def rowwise(flat: k.Kernel, order: k.Rowwise) -> Body:
    kernel, inner = refined(flat), order.inner
    groups, dense = inner.extent // GROUP, rowwise_lane(kernel, order)
    most_sharers = groups & -groups
    # Down columns, a row's sharers lie at most a warp apart.
    fewest_sharers = THREADS // _SHUFFLING
    tensors = _tensors_read(kernel, inner)
    is_crowded = sum(inner in load.index.leaves for load in _first_loads(kernel)) > _MOST_LOADS
    elements = _ELEMENTS // 2 if is_crowded or len(tensors) > 1 else _ELEMENTS
    wanted = 1 << (inner.extent // (2 * elements)).bit_length()
    sharers = min(most_sharers, max(fewest_sharers, wanted), _SHUFFLING)
    if dense == inner or sharers < fewest_sharers:
        form, rows, spacing = "rows", 1, 1
        sharers = min(sharers, max(_FEWEST_SIDE_BY_SIDE, wanted))
    elif most_sharers == groups and reads_in_runs(kernel, [first_term(kernel)], dense, RUN):
        form, rows, sharers, spacing = "column-runs", RUN, groups, THREADS // groups
    else:
        form, rows, spacing = "columns", 1, THREADS // sharers

    lane = kernel.axes[-1] if dense == inner else dense
    runs, sharer = Axis(lane.name, lane.extent // rows), Axis(inner.name, sharers)
    axes = (*(axis for axis in kernel.axes if axis != lane), runs)
    own = [start + at for start in range(0, inner.extent, sharers * GROUP) for at in range(GROUP)]
    points = [
        [{lane: Index.of(runs) * rows + row, inner: Index.of(sharer) * GROUP + at} for at in own]
        for row in range(rows)
    ]
    wide, folds, row_stores = _spread(kernel, inner, (*axes, sharer), points)

    writer, count = RunWriter(wide), point_count(axes)
    place = f"threadIdx.x / {sharers}" if spacing == 1 else f"threadIdx.x % {spacing}"
    # Threads past the end repeat the last row, since they have to take part in every fold.
    point = f"block * {THREADS // sharers} + idx({place})"
    writer.line(f"const idx point = one::op_minimum({point}, idx({count - 1}));")
    writer.line(f"const idx {sharer.name} = threadIdx.x / {spacing} % {sharers};")
    declare_axes(writer, axes)
    writer.know(sharer)
    # No load is moved up past a division, so those that take long are started first.
    operations = enumerate(each.operation for each in wide.instructions)
    writer.compute(
        r for r, each in operations if isinstance(each, k.Load) and each.buffer in tensors
    )
    for number, registers in enumerate(folds):
        _fold(writer, registers, template("fold_shared", sharers, spacing, number))
    writer.store(stores=[store for store in wide.stores if store not in row_stores])
    writer.store(f"if ({sharer.name} == 0) ", row_stores)
    blocks = -(-count * sharers // THREADS)
    resident = _RESIDENT + (rows * len(own) < _ELEMENTS)
    return Body(
        writer.text(), f"rowwise/{form}", blocks, THREADS, resident, headers=("gpu_rowwise",)
    )


def _tensors_read(kernel: k.Kernel, inner: Axis) -> set[int]:
    """The buffers that have an element for about every point, unlike a bias or a row's mean."""
    points = inner.extent * point_count(kernel.axes)
    return {load.buffer for load in _first_loads(kernel) if GROUP * load.index.highest >= points}


def _first_loads(kernel: k.Kernel) -> list[k.Load]:
    return kernel.loads_for([first_term(kernel)])


def _spread(
    kernel: k.Kernel, inner: Axis, axes: tuple[Axis, ...], points: Sequence[Sequence[_Point]]
) -> tuple[k.Kernel, list[list[int]], list[k.Store]]:
    """One thread's work, on the points of each of its rows.

    Also each fold's register for each row, and the stores that are made once for a row.
    """
    merged: dict[k.Instruction, int] = {}
    numbers = [[dict[int, int]() for _ in row] for row in points]
    folds = []
    for register in kernel.needed_for(kernel.stored_registers):
        instruction = kernel.instructions[register]
        for row, row_numbers in zip(points, numbers, strict=True):
            for point, own in zip(row, row_numbers, strict=True):
                copy = k.moved(instruction, point, own)
                if isinstance(instruction.operation, k.RowFold):
                    terms = tuple(each[instruction.operands[0]] for each in row_numbers)
                    copy = k.Instruction(instruction.operation, terms, instruction.dtype)
                own[register] = merged.setdefault(copy, len(merged))
        if isinstance(instruction.operation, k.RowFold):
            folds.append([row_numbers[0][register] for row_numbers in numbers])
    stores = {
        k.Store(store.buffer, k.moved_index(store.index, point, own), own[store.register]): store
        for store in kernel.stores
        for row, row_numbers in zip(points, numbers, strict=True)
        for point, own in zip(row, row_numbers, strict=True)
    }
    row_stores = [copy for copy, store in stores.items() if inner not in store.index.leaves]
    wide = k.Kernel(axes, k.Independent(), kernel.buffers, tuple(merged), tuple(stores))
    return wide, folds, row_stores


def _fold(writer: RunWriter, registers: Sequence[int], across_threads: str) -> None:
    """Fold each row's own terms, and then all the rows' results across the threads at once."""
    instructions = [writer.kernel.instructions[register] for register in registers]
    operation, element = instructions[0].operation, c_type(instructions[0].dtype)
    assert isinstance(operation, k.RowFold)
    fold, partials = f"one::{function_name(operation.fold)}", []
    by_row = (instruction.operands for instruction in instructions)
    unfolded = [term for side_by_side in zip(*by_row, strict=True) for term in side_by_side]
    for first in range(0, len(unfolded), _TOGETHER):
        writer.compute(unfolded[first : first + _TOGETHER])
    for instruction in instructions:
        terms = list(map(writer.name, instruction.operands))
        while terms[1:]:
            terms = [*terms[2:], f"{fold}({terms[0]}, {terms[1]})"]
        partials += terms
    name, own = f"folded{registers[0]}", f"Run<{element}, {len(partials)}>"
    writer.line(f"const auto {name} = {across_threads}({own}{{{{{', '.join(partials)}}}}},")
    writer.line(f"[]({element} a, {element} b) {{ return {fold}(a, b); }});")
    for row, register in enumerate(registers):
        writer.define(register, f"{name}.at[{row}]")
