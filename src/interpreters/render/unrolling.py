"""Several neighbouring points of a kernel as one point, with all that they share done once."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from attrs import evolve

from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Computed, Index


def unrolled(
    kernel: k.Kernel, counts: Mapping[Axis, int], registers: Sequence[int] = ()
) -> tuple[k.Kernel, list[int]]:
    """The kernel that computes `registers`, or else the stores, and where each copy of them is.

    Each axis of `counts` keeps its name, and counts groups of points. There may be no loop.
    """
    stores = () if registers else kernel.stores
    needed = kernel.needed_for(registers or kernel.stored_registers)
    groups = {axis: Axis(axis.name, axis.extent // count) for axis, count in counts.items()}
    merged: dict[k.Instruction, int] = {}
    copies: list[int] = []
    copied_stores: list[k.Store] = []
    for offsets in itertools.product(*map(range, counts.values())):
        moved: dict[Axis | Computed, Index] = {
            axis: Index.of(groups[axis]) * count + offset
            for (axis, count), offset in zip(counts.items(), offsets, strict=True)
        }
        numbers: dict[int, int] = {}
        for register in needed:
            instruction = kernel.instructions[register]
            operation, operands = instruction.operation, instruction.operands
            if isinstance(operation, k.Load | k.Position):
                operation = evolve(operation, index=_moved(operation.index, moved, numbers))
                operands = k.registers_in(operation.index)
            else:
                operands = tuple(numbers[each] for each in operands)
            copy = k.Instruction(operation, operands, instruction.dtype)
            numbers[register] = merged.setdefault(copy, len(merged))
        copies += [numbers[register] for register in registers]
        copied_stores += [
            k.Store(s.buffer, _moved(s.index, moved, numbers), numbers[s.register]) for s in stores
        ]
    inner = () if isinstance(kernel.order, k.Independent | k.Phased) else (kernel.order.inner,)
    axes = tuple(groups.get(axis, axis) for axis in (*kernel.axes, *inner))
    parts = kernel.buffers, tuple(merged), tuple(copied_stores), kernel.outer
    return k.Kernel(axes, k.Independent(), *parts), copies


def _moved(index: Index, axes: dict[Axis | Computed, Index], numbers: Mapping[int, int]) -> Index:
    renumbered = {
        leaf: Index.of(Computed(numbers[leaf.register], leaf.extent))
        for leaf in index.leaves
        if isinstance(leaf, Computed)
    }
    return index.substituted({**axes, **renumbered})
