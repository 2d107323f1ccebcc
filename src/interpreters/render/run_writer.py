"""The writer for a GPU thread that takes a run of neighbouring elements, in one wide access."""

from __future__ import annotations

from collections.abc import Iterable
from typing import final

from effects.graph import DType
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Index
from interpreters.render.vector_writer import is_computed_by_lane
from interpreters.render.writer import Writer, index_text, memory_type

RUN = 4


def _member(index: Index, lane: Axis, number: int) -> Index:
    """`index` for one element of a run, over an axis of the lane's name that counts runs."""
    return index.substituted({lane: Index.of(Axis(lane.name, lane.extent // RUN)) * RUN + number})


def _is_aligned_run(kernel: k.Kernel, index: Index, lane: Axis) -> bool:
    first = _member(index, lane, 0)
    return (
        all(number % RUN == 0 for number in (first.offset, *(factor for _, factor in first.terms)))
        and all(_member(index, lane, number) == first + number for number in range(RUN))
        and not is_computed_by_lane(kernel, index, lane)
    )


def reads_in_runs(kernel: k.Kernel, registers: Iterable[int], lane: Axis) -> bool:
    """Whether every load either gives a whole run at once, or one value for all of it."""
    if lane.extent % RUN or kernel.has_loop:
        return False
    operations = (kernel.instructions[each].operation for each in kernel.needed_for(registers))
    return all(
        _is_aligned_run(kernel, load.index, lane)
        or (
            len({_member(load.index, lane, number) for number in range(RUN)}) == 1
            and not is_computed_by_lane(kernel, load.index, lane)
        )
        for load in operations
        if isinstance(load, k.Load)
    )


@final
class RunWriter(Writer):
    """The enclosing code declares the lane axis under its own name, as the number of the run."""

    def __init__(self, kernel: k.Kernel, lane: Axis) -> None:
        super().__init__(kernel, lane, RUN)
        self._lane = lane

    def index(self, index: Index, copy: int = 0) -> str:
        member = _member(index, self._lane, copy)
        return index_text(member, self.names(member, copy))

    def _expression(self, register: int, copy: int) -> str:
        instruction = self.kernel.instructions[register]
        load = instruction.operation
        if not isinstance(load, k.Load) or not _is_aligned_run(self.kernel, load.index, self._lane):
            return super()._expression(register, copy)
        if copy == 0:
            self.line(f"const auto run{register} = {self._run_at(load.buffer, load.index)};")
        return f"run{register}.at[{copy}]" + " != 0" * (instruction.dtype is DType.BOOL)

    def _stored(self, store: k.Store, copy: int) -> str:
        if not _is_aligned_run(self.kernel, store.index, self._lane):
            return super()._stored(store, copy)
        values = ", ".join(self.name(store.register, number) for number in range(RUN))
        return "" if copy else f"{self._run_at(store.buffer, store.index)} = {{{{{values}}}}};"

    def _run_at(self, buffer: int, index: Index) -> str:
        element = memory_type(self.kernel.buffers[buffer])
        return f"*(Run<{element}, {RUN}>*)(p{buffer} + {self.index(index)})"
