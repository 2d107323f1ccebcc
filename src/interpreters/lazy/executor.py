"""Running the tape as effects, and moving storages between the host and the device."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar, final

import numpy as np
from attrs import frozen

from effects.arrays import Array, Arrays
from effects.compute import (
    ComputeError,
    Fetch,
    Infer,
    Place,
    Prefix,
    Resident,
    TrainStep,
    TransferError,
)
from effects.errors import InvalidInput
from effects.graph import DType, Graph
from effects.graph.contract import Contract
from effects.program import Action, Steps, fail, program
from interpreters.lazy.memories import Block, Held, Memory
from interpreters.lazy.tape import Outputs, Tape, graph_of
from interpreters.runtime.tensors import PREPARED_GRAPHS

T = TypeVar("T")

_OUTPUT = "output/"
_PLACED_BYTES = 1 << 20
_LONG_TAPE = 100
_SMALL_BYTES = 1024
"""Once read, a storage this small leaves the device, where it would keep its whole block."""
_EVICTIONS = (2, 1 / 64), (8, 1 / 2)
"""A block is emptied once it is this many graphs old, and less than this share of it is needed."""


class Run(Protocol):
    def __call__(self, action: Action[T, object], /) -> T:
        """Gives the value of a program in the session, and raises if it fails."""


@final
@frozen
class _Known:
    """A graph, with the offsets that have been the same each time that it ran."""

    graph: Graph
    offsets: tuple[int | None, ...]
    checks: Graph | None
    """Its output `fault`, if that is worth finding beforehand."""

    def serves(self, offsets: Sequence[int]) -> bool:
        pairs = zip(self.offsets, offsets, strict=True)
        return self.offsets == offsets or all(old is None or old == new for old, new in pairs)


@final
class Executor:
    def __init__(self, run: Run, contract: Contract) -> None:
        self.run = run
        self.contract = contract
        self.tape = Tape()
        self.is_overwriting = False
        """Meanwhile nothing may interrupt it, or the old values and the new would both be lost."""
        self._graphs: OrderedDict[Hashable, _Known] = OrderedDict()
        self._runs = 0
        self._was_update = False
        self._blocks: weakref.WeakSet[Block] = weakref.WeakSet()
        self._thinned: weakref.WeakSet[Block] = weakref.WeakSet()
        self._unchecked: tuple[Resident | Arrays, Sequence[InvalidInput]] | None = None

    def cut(self, *, is_update: bool = False) -> None:
        """Start all that is pending. After a failure it is still pending.

        An optimiser's update is made in place where it can be, to save that memory twice over.
        """
        tape = self.tape
        if not tape.entries:
            return
        # These may wait for the device. An update does not wait for its gradients only to free
        # memory, so that the next step is recorded while they are computed.
        self.check()
        if not is_update or self._was_update:
            self._evict()
        live = {slot: memory for slot, ref in tape.outputs.items() if (memory := ref()) is not None}
        block, names = (is_update and _places(tape, live.values())) or (None, ())
        names = names or tuple(f"{_OUTPUT}{position}" for position in range(len(live)))
        over = f"{tape.blocks[block]}/" if block else None
        known = self._known(tape, Outputs(tuple(live), names, over))
        self.is_overwriting = block is not None
        try:
            uploaded, outputs, verdict = self.run(_launched(tape, known, block))
        finally:
            self.is_overwriting = False
        self._runs += 1
        self._was_update = is_update
        self.tape = Tape()
        if tape.faults:
            self._unchecked = verdict or outputs, tape.faults
        if uploaded is not None:
            self._hold(uploaded, {n: each for n, at, each, _ in tape.uploads if each.slot == at})
        self._hold(outputs, dict(zip(names, live.values(), strict=True)), block)
        for ref, _, _ in tape.inputs:
            if (memory := ref()) is not None:
                memory.slot = None

    def copied(self, elements: Array) -> int:
        """A slot with what they are now. Many go to the device at once, which saves a copy."""
        if elements.data.nbytes < _PLACED_BYTES:
            return self.tape.copy(Array(elements.dtype, elements.data.copy()))
        placed = self.run(Place({"copied": elements}))
        return self.tape.copy_placed(Block(placed, self._runs, self._thinned))

    def check(self) -> None:
        """Raise what PyTorch would have raised on seeing the data, as of the last cut."""
        if self._unchecked is not None:
            (outputs, faults), self._unchecked = self._unchecked, None
            if isinstance(outputs, Resident):
                outputs = self.run(Fetch(outputs, ("fault",)))
            if (first := int(outputs["fault"].data)) < len(faults):
                self.run(fail(faults[first]))

    def fetch(self, memories: Iterable[Memory]) -> None:
        """Make their host memory valid."""
        absent = [each for each in memories if not each.on_host]
        if any(each.held is None for each in absent):
            self.cut()
        if absent:
            self.check()
            self._download(absent)
        for memory in absent:
            if memory.held and memory.held.type.size_bytes <= _SMALL_BYTES:
                _leave_device(memory)

    def release(self, memory: Memory) -> None:
        """Make the host's memory the only copy, so that it may be written."""
        self.fetch([memory])
        if memory.slot is not None and memory.held is None:  # the tape has yet to upload it
            self.cut()
        _leave_device(memory)

    def fetch_all(self) -> None:
        self.cut()
        self._download(self._all_held())

    def release_all(self) -> None:
        """A fault is raised last, so that it leaves no tensor locked."""
        try:
            self.check()
        finally:
            self.fetch_all()
            for memory in self._all_held():
                _leave_device(memory)
        self.check()

    def forked(self) -> object:
        """Leave the session, after `fetch_all`. Keep what it gives: freeing that may crash."""
        parents = list(self._blocks), self._unchecked
        for memory in self._all_held():
            _leave_device(memory)
        self._unchecked = None
        return parents

    def _all_held(self) -> list[Memory]:
        return [memory for block in list(self._blocks) for memory in _memories_of(block)]

    def _known(self, tape: Tape, outputs: Outputs) -> _Known:
        key, offsets = (tuple(tape.entries), outputs), tuple(tape.offsets)
        known = self._graphs.pop(key, None)
        if known is None or not known.serves(offsets):
            pairs = zip(known.offsets if known else offsets, offsets, strict=True)
            fixed = tuple(old if old == new else None for old, new in pairs)
            graph = graph_of(tape.entries, fixed, outputs)
            is_long = len(tape.entries) > _LONG_TAPE
            checks = _light_checks(graph) if tape.faults and is_long else None
            known = _Known(
                graph.under(self.contract), fixed, checks and checks.under(self.contract)
            )
        self._graphs[key] = known
        if len(self._graphs) > PREPARED_GRAPHS:
            self._graphs.popitem(last=False)
        return known

    def _hold(
        self, tensors: Resident, memories: Mapping[str, Memory], overwritten: Block | None = None
    ) -> None:
        block = overwritten or Block(tensors, self._runs, self._thinned)
        block.tensors, block.birth, block.prefixed = tensors, self._runs, {}
        self._blocks.add(block)
        for name, memory in memories.items():
            memory.held, memory.slot = Held(block, name, memory), None
        block.live_bytes = sum(tensors.types[name].size_bytes for name in block.memories)
        if block.live_bytes < block.size_bytes:
            self._thinned.add(block)

    def _evict(self) -> None:
        """A list of losses would otherwise keep all that was computed with each of them."""
        for block in list(self._thinned):
            age, share = self._runs - block.birth, block.live_bytes / block.size_bytes
            if any(age >= old and share < little for old, little in _EVICTIONS):
                self._download(memories := _memories_of(block))
                for memory in memories:
                    _leave_device(memory)

    def _download(self, memories: Iterable[Memory]) -> None:
        for memory in memories:
            held, storage = memory.held, memory.storage
            if not memory.on_host and held is not None and storage is not None:
                data = self.run(Fetch(held.block.tensors, (held.name,)))[held.name].bytes_view()
                memory.host_bytes(storage)[: data.size] = data
                memory.on_host = True
                memory.lock(storage)


def _light_checks(graph: Graph) -> Graph | None:
    """Checks of labels and indices need little of the graph, so nothing need wait for the rest."""
    checks = Graph.of({"fault": graph.rewrite(lambda value: value)["fault"]})
    return None if any(each.type.dtype.is_float for each in checks.equations) else checks


def _places(tape: Tape, written: Collection[Memory]) -> tuple[Block, tuple[str, ...]] | None:
    """The one block in which all of these were held before the tape, and their names there."""
    before = {ref(): (block, name) for ref, block, name in tape.inputs}
    if tape.faults or not written or not all(memory in before for memory in written):
        return None
    block = before[next(iter(written))][0]
    for memory in written:
        own, name = before[memory]
        if own is not block or name in block.memories or not name.startswith(_OUTPUT):
            return None
        held, storage = block.tensors.types[name], memory.storage
        if storage is None or (held.dtype, held.size_bytes) != (memory.dtype, storage.nbytes()):
            return None
    return block, tuple(before[memory][1] for memory in written)


def _memories_of(block: Block) -> list[Memory]:
    return [memory for ref in list(block.memories.values()) if (memory := ref()) is not None]


def _leave_device(memory: Memory) -> None:
    memory.held = memory.slot = None
    if (storage := memory.storage) is not None:
        memory.lock(storage)


def typed_number(number: float, dtype: DType) -> Array:
    return Array(dtype, np.array(number, dtype.numpy))


@program
def _launched(
    tape: Tape, known: _Known, overwritten: Block | None
) -> Steps[tuple[Resident | None, Resident, Arrays | None], TransferError | ComputeError]:
    passing: dict[str, Array] = dict(tape.copied)
    with np.errstate(over="ignore"):
        for (dtype, number), position in tape.numbers.items():
            passing[f"number/{position}"] = typed_number(number, dtype)
    if None in known.offsets:
        for position, offset in enumerate(tape.offsets):
            if known.offsets[position] is None:
                passing[f"offset/{position}"] = typed_number(offset, DType.I64)
    inputs = [(yield from Place(passing))] if passing else []
    uploaded = (yield from Place(tape.uploaded)) if tape.uploaded else None
    inputs += [uploaded] if uploaded else []
    read: dict[Block, Resident] = {}
    for block, position in tape.blocks.items():
        if block is not overwritten:
            named = block.prefixed.get(position)
            read[block] = named or (yield from Prefix(block.tensors, f"{position}/"))
    given = *inputs, *read.values()
    verdict = known.checks and (yield from Fetch((yield from Infer(known.checks, given))))
    if overwritten is None:
        outputs = yield from Infer(known.graph, given)
    else:
        outputs = yield from TrainStep(known.graph, overwritten.tensors, given)
    # Only now, since a session may first rehearse the program on stand-ins.
    for block, named in read.items():
        block.prefixed[tape.blocks[block]] = named
    return uploaded, outputs, verdict
