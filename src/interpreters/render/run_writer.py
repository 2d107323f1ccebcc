"""The writer for an unrolled GPU kernel, which reaches neighbouring elements in one wide access."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, final

from effects.graph import DType
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Index
from interpreters.render.unrolling import unrolled
from interpreters.render.writer import Writer, memory_type

RUN = 4
WIDEST_BYTES = 16


class _Run(NamedTuple):
    buffer: int
    first: Index
    length: int


def _runs(kernel: k.Kernel, accesses: Sequence[k.Access]) -> dict[tuple[int, Index], _Run]:
    """The widest aligned run of `accesses` that each is part of, which may be itself alone."""
    places = dict.fromkeys((each.buffer, each.index) for each in accesses)

    def widest(buffer: int, index: Index) -> _Run:
        for length in (2 * RUN, RUN)[kernel.buffers[buffer].size * 2 * RUN > WIDEST_BYTES :]:
            first = index + -(index.offset % length)
            is_aligned = all(factor % length == 0 for _, factor in index.terms)
            if is_aligned and all((buffer, first + at) in places for at in range(length)):
                return _Run(buffer, first, length)
        return _Run(buffer, index, 1)

    return {place: widest(*place) for place in places}


def reads_in_runs(kernel: k.Kernel, registers: Sequence[int], lane: Axis, length: int) -> bool:
    """Whether every load either gives a whole run at once, or one value for all of it."""
    if lane.extent % length or kernel.has_loop:
        return False
    if not registers:
        return True
    wide, copies = unrolled(kernel, {lane: length}, registers)
    runs = set(_runs(wide, wide.loads_for(copies)).values())
    return len(runs) <= len(kernel.loads_for(registers))


@final
class RunWriter(Writer):
    def __init__(self, kernel: k.Kernel) -> None:
        super().__init__(kernel)
        self._loads = _runs(kernel, kernel.loads_for(range(len(kernel.instructions))))
        self._fetched: dict[_Run, str] = {}

    def fetch(self) -> None:
        """Start every load, and use none that no address needs, so that nothing waits yet."""
        for register, instruction in enumerate(self.kernel.instructions):
            if isinstance(load := instruction.operation, k.Load):
                run = self._loads[load.buffer, load.index]
                self.compute([register] if run.length == 1 else instruction.operands)
                if run.length > 1:
                    self._fetched_run(run)

    def store(self, guard: str = "", stores: Sequence[k.Store] | None = None) -> None:
        self.compute(self.kernel.stored_registers)
        stores = self.kernel.stores if stores is None else stores
        values = {(s.buffer, s.index): self.name(s.register) for s in stores}
        for run in dict.fromkeys(_runs(self.kernel, stores).values()):
            listed = ", ".join(values[run.buffer, run.first + at] for at in range(run.length))
            self.line(f"{guard}{self._place('Run', run)} = {{{{{listed}}}}};")

    def _expression(self, register: int, copy: int) -> str:
        instruction = self.kernel.instructions[register]
        load = instruction.operation
        if not isinstance(load, k.Load) or (run := self._loads[load.buffer, load.index]).length < 2:
            return super()._expression(register, copy)
        element = f"{self._fetched_run(run)}[{load.index.offset - run.first.offset}]"
        return element + " != 0" * (instruction.dtype is DType.BOOL)

    def _fetched_run(self, run: _Run) -> str:
        if run not in self._fetched:
            self._fetched[run] = f"run{len(self._fetched)}"
            self.line(f"const auto {self._fetched[run]} = {self._place('const Words', run)};")
        return self._fetched[run]

    def _place(self, kind: str, run: _Run) -> str:
        element = memory_type(self.kernel.buffers[run.buffer])
        return f"*({kind}<{element}, {run.length}>*)(p{run.buffer} + {self.index(run.first)})"
