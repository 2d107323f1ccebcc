"""Rough costs, for choosing among ways to run a kernel that all give the same bits."""

from __future__ import annotations

import math
from collections.abc import Iterable

from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Clamped, Index
from interpreters.render.vector_writer import is_computed_by_lane

_SLOW = {Pointwise.DIVIDE: 6, Pointwise.REMAINDER: 8, Pointwise.SQRT: 6}
_EXPECTED_STEPS = 64

LAYOUTS = "kk", "kx", "xk", "xx"
"""Whether each operand of a product is read along its inner axis, `k`, or across it."""


def access_cost(kernel: k.Kernel, index: Index, lane: Axis, width: int) -> float:
    """1 if `width` neighbours along `lane` are neighbours in memory, up to more than `width`."""
    bends = index.bends(lane, width)
    by_lane = 1.5 * width * (1 + len(bends))
    if is_computed_by_lane(kernel, index, lane) or index.slope(lane) not in (0, 1):
        return by_lane
    broken = sum(
        width * abs(bend.of.slope(lane)) / (bend.extent if isinstance(bend, Clamped) else bend.by)
        for bend in bends
    )
    return 1 + len(bends) + min(broken, 1) * by_lane


def pattern_cost(index: Index, lane: Axis, across: Axis, width: int) -> float:
    """The cost of a vector if the lanes' offsets are worked out once, for every step `across`."""
    offsets, _ = index.separated(lane)
    if across in offsets.leaves or k.registers_in(offsets) or not 2 < width <= across.extent:
        return math.inf
    periods = [b.extent if isinstance(b, Clamped) else b.by for b in offsets.bends(lane)]
    pieces = abs(offsets.slope(lane)) + width / min(periods, default=math.inf)
    return min(5, width / 2) + min(pieces, width)


def point_cost(
    kernel: k.Kernel,
    registers: Iterable[int],
    lane: Axis | None = None,
    width: int = 1,
    stores: Iterable[k.Store] = (),
    across: Axis | None = None,
) -> float:
    """The cost of one vector along `lane`, or of one element.

    What changes with neither `lane` nor `across` is hoisted, and counts as free.
    """
    total = sum(access_cost(kernel, s.index, lane, width) if lane else 1 for s in stores)
    for register in kernel.needed_for(registers):
        operation, sources = kernel.instructions[register].operation, kernel.sources[register]
        if sources.isdisjoint((lane, across)) if lane else not sources:
            continue
        cost: float = _SLOW.get(operation, 1) if isinstance(operation, Pointwise) else 1
        if lane is not None and lane in sources and isinstance(operation, k.Load):
            cost = access_cost(kernel, operation.index, lane, width)
        for source in sources:
            if isinstance(source, int):
                counter = kernel.instructions[source].operation
                assert isinstance(counter, p.Counter)
                cost *= min(counter.limit, _EXPECTED_STEPS)
        total += cost
    return max(total, 1)


def denser_axis(kernel: k.Kernel, register: int, first: Axis, second: Axis, width: int) -> Axis:
    """The axis along which `register` is cheaper to read `width` at a time; `first` in a tie."""
    if 1 in (first.extent, second.extent):
        return first if second.extent == 1 else second

    def cost(lane: Axis) -> float:
        across = second if lane == first else first
        return point_cost(kernel, [register], lane, width, across=across) / min(width, lane.extent)

    return min(first, second, key=cost)


def rowwise_lane(kernel: k.Kernel, order: k.Rowwise) -> Axis:
    """The axis along which the first fold's terms are cheapest to read; the inner one in a tie."""
    lane = order.inner
    for axis in reversed(kernel.axes):
        if denser_axis(kernel, first_term(kernel), order.inner, axis, 8) == axis:
            lane = denser_axis(kernel, first_term(kernel), lane, axis, 8)
    return lane


def first_term(kernel: k.Kernel) -> int:
    return kernel.instructions[kernel.row_folds[0]].operands[0]
