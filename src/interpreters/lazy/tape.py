"""The operations that wait to run, and the graph that they make together.

A slot is one state of one storage. A tape names no tensor, number or offset in its `entries`, so a
step that repeats has equal entries, and finds its graph without any lowering.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple, final

from attrs import evolve

from effects.arrays import Array
from effects.errors import InvalidInput
from effects.graph import DType, Graph, Shape, TensorType, Value, ops
from effects.graph.primitives import Input, View
from interpreters.lazy.fragments import Fragment, Result
from interpreters.lazy.geometry import Geometry
from interpreters.lazy.memories import Block, Held, Memory

MOST_STEPS = 4096
_FEWEST_STEPS = 128
_MOST_REPEATS = 256
_MOST_COPIED_BYTES = 256 << 20

WHOLE, APART = -1, -2
"""In place of the slot that a write changes: it fills its storage, or goes to a new one."""


class Given(NamedTuple):
    """It takes a slot."""

    name: str
    type: TensorType
    is_storage: bool
    """Otherwise it holds the distinct elements of one tensor."""


class Step(NamedTuple):
    """It takes a slot for each write, and then for each new result that has elements."""

    fragment: Fragment
    reads: tuple[int, ...]
    bases: tuple[int, ...]
    numbers: tuple[int, ...]


@final
class Tape:
    def __init__(self) -> None:
        self.entries: list[Given | Step] = []
        self._steps = 0
        self._first: Fragment | None = None
        self._repeats: dict[Fragment, int] = {}
        self.offsets: list[int] = []
        """One for each read and each write."""
        self.numbers: dict[tuple[DType, float], int] = {}
        self.faults: list[InvalidInput] = []
        self.blocks: dict[Block, int] = {}
        self.copied: dict[str, Array] = {}
        """Elements that serve this tape alone."""
        self._copied_bytes = 0
        self.uploaded: dict[str, Array] = {}
        """Whole storages, which then stay on the device."""
        self.uploads: list[tuple[str, int, Memory, object]] = []
        self.inputs: list[tuple[weakref.ref[Memory], Block, str]] = []
        """Each with the place where it is held."""
        self.outputs: dict[int, weakref.ref[Memory]] = {}
        self.next_slot = 0

    def ends_before(self, fragment: Fragment) -> bool:
        """Cutting where the first operation comes round again cuts a loop into equal graphs."""
        return (
            self._steps >= (_FEWEST_STEPS if fragment is self._first else MOST_STEPS)
            or self._repeats.get(fragment, 0) >= _MOST_REPEATS
            or self._copied_bytes > _MOST_COPIED_BYTES
        )

    def append(self, step: Step, offsets: Sequence[int]) -> None:
        self.entries.append(step)
        self.offsets += offsets
        self._steps += 1
        self._first = self._first or step.fragment
        self._repeats[step.fragment] = self._repeats.get(step.fragment, 0) + 1

    def copy(self, array: Array) -> int:
        name = f"copied/{len(self.copied)}"
        self.copied[name] = array
        self._copied_bytes += array.data.nbytes
        return self._given(Given(name, array.type, False))

    def copy_placed(self, block: Block) -> int:
        """The same for elements that are on the device already, alone in their block."""
        ((name, held),) = block.tensors.types.items()
        self._copied_bytes += block.size_bytes
        position = self.blocks.setdefault(block, len(self.blocks))
        return self._given(Given(f"{position}/{name}", held, False))

    def upload(self, memory: Memory, array: Array, storage: object) -> int:
        name = f"uploaded/{len(self.uploaded)}"
        self.uploaded[name] = array
        slot = self._given(Given(name, array.type, True))
        self.uploads.append((name, slot, memory, storage))
        return slot

    def use(self, memory: Memory, held: Held) -> int:
        position = self.blocks.setdefault(held.block, len(self.blocks))
        self.inputs.append((weakref.ref(memory), held.block, held.name))
        return self._given(Given(f"{position}/{held.name}", held.type, True))

    def produce(self, memory: Memory) -> int:
        """The next slot of the step that was appended last."""
        if memory.slot is not None:
            self.outputs.pop(memory.slot, None)
        self.outputs[self.next_slot] = weakref.ref(memory)
        self.next_slot += 1
        return self.next_slot - 1

    def _given(self, given: Given) -> int:
        self.entries.append(given)
        self.next_slot += 1
        return self.next_slot - 1


class Outputs(NamedTuple):
    slots: tuple[int, ...]
    names: tuple[str, ...]
    over: str | None = None
    """The prefix of a block's inputs, if the outputs overwrite its tensors of the same names."""


def graph_of(
    entries: Sequence[Given | Step], offsets: Sequence[int | None], outputs: Outputs
) -> Graph:
    """The offsets that are None are the inputs `offset/N`.

    The output `fault` is the position of the first check that fails, or else their number.
    """
    places = iter(
        ops.placeholder(f"offset/{n}", DType.I64) if each is None else each
        for n, each in enumerate(offsets)
    )
    slots: list[_Slot] = []
    checks: list[Value] = []
    shapes: dict[str, Shape] = {}
    for entry in entries:
        if isinstance(entry, Given):
            name = entry.name.removeprefix(outputs.over or "")
            shapes[name] = entry.type.shape
            given = ops.placeholder(name, entry.type.dtype, entry.type.shape)
            slots.append(_Slot(given, entry.is_storage))
            continue
        fragment, geometries = entry.fragment, entry.fragment.operands
        inputs = {
            f"operand/{position}": slots[slot].read(geometries[position], next(places))
            for position, slot in zip(fragment.reads, entry.reads, strict=True)
        }
        for (name, _, dtype), number in zip(fragment.numbers, entry.numbers, strict=True):
            inputs[name] = ops.placeholder(f"number/{number}", dtype)
        made = applied(fragment, inputs)
        for position, base in zip(fragment.writes, entry.bases, strict=True):
            geometry, elements, at = geometries[position], made[f"written/{position}"], next(places)
            if base == APART:
                slots.append(_Slot(elements, True))
            elif base == WHOLE:
                slots.append(_Slot.filled(geometry, elements))
            else:
                slots.append(_Slot(geometry.written(slots[base].value, at, elements), True))
        slots += [
            _Slot.filled(each.geometry, made[f"result/{position}"])
            for position, each in enumerate(fragment.results)
            if isinstance(each, Result) and each.geometry.count
        ]
        checks += [made[f"check/{position}"] for position in range(len(fragment.checks))]
    named = {n: slots[slot].value for n, slot in zip(outputs.names, outputs.slots, strict=True)}
    if outputs.over:
        named = {name: ops.reshape(value, shapes[name]) for name, value in named.items()}
    if checks:
        failed = (
            ops.select(holds, ops.constant(len(checks), DType.I32), n)
            for n, holds in enumerate(checks)
        )
        named["fault"] = ops.reduce_min(ops.stack(list(failed), 0))
    return Graph.of(named)


class _Slot(NamedTuple):
    value: Value
    is_storage: bool
    source: tuple[Geometry, Value] | None = None
    """The tensor that filled it, which can then be read without transposing it twice."""

    @staticmethod
    def filled(geometry: Geometry, elements: Value) -> _Slot:
        return _Slot(geometry.filling(elements), True, (geometry, elements))

    def read(self, geometry: Geometry, offset: int | Value) -> Value:
        if not self.is_storage:
            return ops.broadcast(self.value, geometry.shape)
        if self.source is not None and offset == 0:
            filler, elements = self.source
            if (filler.shape, filler.strides) == (geometry.shape, geometry.strides):
                return elements
        return geometry.read(self.value, offset)


def applied(fragment: Fragment, inputs: Mapping[str, Value]) -> dict[str, Value]:
    def substitute(value: Value) -> Value:
        primitive = value.primitive
        if isinstance(primitive, Input):
            return inputs[primitive.name]
        if isinstance(primitive, View):  # built again, so that it sees through a reshape
            return ops.view(value.operands[0], primitive.shape, primitive.strides, primitive.offset)
        return evolve(value, origin=fragment.name)

    return fragment.graph.rewrite(substitute)
