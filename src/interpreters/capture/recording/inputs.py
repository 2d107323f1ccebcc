"""The memories of a trace's inputs: which of them overlap, and what a later call finds in them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import final

import torch
from attrs import define

from effects.graph import ops
from effects.layers.complex import Number, packed, partwise
from interpreters.capture.recording.aliases import Alias, Memory
from interpreters.capture.recording.data_dependence import reads_input
from interpreters.capture.recording.overlaps import Layout, after_write


@final
@define(eq=False)
class _Input:
    name: str
    stand_in: torch.Tensor
    alias: Alias
    initial: Number
    layout: Layout | None
    base: object
    """Views of one base count their writes together, and autograd looks at that count."""

    @property
    def is_written(self) -> bool:
        return self.alias.memory.content is not self.initial


@final
class Inputs:
    def __init__(self) -> None:
        self._inputs: dict[Memory, _Input] = {}
        self._written: dict[Memory, _Input] = {}
        self._left_over: set[Memory] = set()
        self._changes: Callable[[str], bool] = lambda _: False

    def add(self, name: str, stand_in: torch.Tensor, alias: Alias, real: object) -> None:
        base = real._base if isinstance(real, torch.Tensor) and real._base is not None else real
        new = _Input(name, stand_in, alias, alias.read(), Layout.of(real), base)
        self._inputs[alias.memory] = new
        for written in list(self._written.values()):
            _show(written, new)

    def written(self, memory: Memory) -> None:
        if written := self._inputs.get(memory):
            self._written[memory] = written
            for other in self._inputs.values():
                _show(written, other)

    def names_written(self) -> set[str]:
        return {each.name for each in self._inputs.values() if each.is_written}

    def have_gradients(self) -> bool:
        stand_ins = (each.stand_in for each in self._inputs.values())
        return any(each.is_leaf and each.grad is not None for each in stand_ins)

    def on_memory_of(
        self, names: Container[str], among: Container[str]
    ) -> Iterator[tuple[str, str]]:
        """Pairs of an input that is `among` those, and one of `names` that it overlaps."""
        laid = [(each.name, each.layout) for each in self._inputs.values() if each.layout]
        owners = [(name, layout) for name, layout in laid if name in names]
        for name, layout in laid:
            if name in among:
                yield from ((name, owner) for owner, other in owners if layout.overlaps(other))

    def rewind(
        self, memories: Iterable[Memory], changes: Callable[[str], bool]
    ) -> list[tuple[torch.Tensor, Alias]]:
        """The module's tensors are inputs again, which it gives. Other `memories` are left over."""
        self._changes, self._written = changes, {}
        self._inputs = {
            memory: each
            for memory, each in self._inputs.items()
            if not each.name.startswith("argument/")
        }
        state = [each for each in self._inputs.values() if not each.name.startswith("constant/")]
        self._left_over = set(memories) - {each.alias.memory for each in state}
        for each in state:
            each.alias.memory.content = each.initial
            if not each.stand_in.is_leaf:
                each.stand_in.detach_()
        return [(each.stand_in, each.alias) for each in state]

    def reached(self, memory: Memory) -> None:
        """What an earlier call computed from its own inputs is no function of this call's."""
        if memory in self._left_over:
            self._left_over.remove(memory)
            if reads_input(packed(memory.content), self._changes):
                memory.content = partwise(
                    lambda x: ops.placeholder(f"earlier/{x.type}", x.dtype, x.shape), memory.content
                )


def _show(written: _Input, other: _Input) -> None:
    ours, theirs = written.layout, other.layout
    if other is not written and ours and theirs and theirs.overlaps(ours):
        other.alias.write(after_write(theirs, other.alias.read(), ours, written.alias.read()))
        if other.base is written.base:
            torch.autograd.graph.increment_version(other.stand_in)
