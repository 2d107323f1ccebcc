"""A whole kernel as bytecode: a driver that keeps its order, and the routines that it calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from attrs import frozen

from effects.graph import DType
from effects.graph import primitives as p
from interpreters.bytecode.routines import Assembler, Function, NoBytecode, Routine
from interpreters.bytecode.walks import reading_cost
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, point_count
from interpreters.compiler.widening import widened

_POINTS_A_UNIT = 1024
STRIP = 256
"""So many rows are folded side by side, where they are columns in memory."""
_FEWEST_COLUMNS = 16


@final
@frozen(eq=False)
class Program:
    driver: Function
    numbers: tuple[int, ...]
    routines: Sequence[Routine]
    units: int
    """Of work, for threads to share. A product's are cut by the device."""
    operations: float
    """About how many steps it takes for single points, in all."""
    multiply_adds: int = 0


def program_of(kernel: k.Kernel) -> Program:
    """Raises `NoBytecode` for the kernels that join others, which a plain plan does not hold."""
    order, axes = kernel.order, kernel.axes
    match order:
        case k.Independent():
            return _in_turn(axes, 1, Assembler(kernel, axes).storing())
        case k.Running(inner=inner):
            points = *axes, inner
            return _in_turn(points, inner.extent, Assembler(kernel, points).scanning(order))
        case k.Swept(inner=inner):
            points = axes[0], inner, axes[1]
            return _in_turn(points, point_count(points[1:]), Assembler(kernel, points).sweeping())
        case k.Folded():
            return _folded(kernel, order)
        case k.Multiplied():
            return _multiplied(kernel, order)
    raise NoBytecode


def _in_turn(axes: Sequence[Axis], together: int, routine: Routine) -> Program:
    """Each run of `together` points goes to one thread, which takes them in order."""
    points, span = point_count(axes), together * -(-_POINTS_A_UNIT // together)
    driver, units = Function("in_turn", DType.U8), -(-points // span)
    return Program(driver, (points, span), [routine], units, points * routine.operations)


def _folded(kernel: k.Kernel, order: k.Folded) -> Program:
    (row, block), inner = kernel.axes, order.inner
    loads, dtype = kernel.loads_for([order.term]), kernel.instructions[order.term].dtype
    # Each row of a fold along rows ends in a tree of its own.
    by_columns = row.extent >= _FEWEST_COLUMNS and (
        reading_cost(loads, (inner, row)) < reading_cost(loads, (row, inner)) + 40 / inner.extent
    )
    step = -1 if by_columns else 1
    term = Assembler(kernel, (row, inner)[::step]).giving(order.term)
    finish = Assembler(kernel, (row, block)[::step]).storing()
    return Program(
        Function(f"fold_{'columns' if by_columns else 'rows'}_{order.fold.value}", dtype),
        (row.extent, inner.extent, k.identity_bits(order.fold, dtype)),
        [term, finish],
        block.extent * (-(-row.extent // STRIP) if by_columns else row.extent),
        row.extent * (inner.extent * (term.operations + 1) + block.extent * finish.operations),
    )


def _multiplied(kernel: k.Kernel, order: k.Multiplied) -> Program:
    batch, row, column = kernel.axes
    if scales := order.scales:
        kernel, order = widened(kernel, order)
    inner = order.inner

    def operand(register: int, first: Axis, second: Axis) -> tuple[bool, Routine]:
        """Whether it is read along the inner axis. It goes along `second` in a tie."""
        loads = kernel.loads_for([register])
        orders = (batch, first, second), (batch, second, first)
        axes = min(orders, key=lambda each: reading_cost(loads, each))
        return axes[2] == inner, Assembler(kernel, axes).giving(register)

    left_along, left = operand(order.left, row, inner)
    right_along, right = operand(order.right, inner, column)
    finish = Assembler(kernel, kernel.axes).storing()
    routines = [left, right, finish]
    if scales:
        sides = (scales.left, row), (scales.right, column)
        routines += [Assembler(kernel, (batch, scales.chunks, a)).giving(r) for r, a in sides]
    if order.used_rows is not None:
        routines.append(Assembler(kernel, (batch,)).giving(order.used_rows))
    chunk = scales.chunk if scales else p.PRODUCT_CHUNK
    has_used_rows = order.used_rows is not None
    read = inner.extent * (row.extent * left.operations + column.extent * right.operations)
    return Program(
        Function("exact_product" if scales else "product", kernel.instructions[order.left].dtype),
        (row.extent, column.extent, inner.extent, chunk, left_along, right_along, has_used_rows),
        routines,
        batch.extent,
        batch.extent * (read + row.extent * column.extent * finish.operations),
        point_count((*kernel.axes, inner)),
    )
