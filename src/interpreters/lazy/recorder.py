"""Putting a fragment on the tape, or doing it at once where its operands are on the host."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, final

import numpy as np
import torch

from effects.arrays import Array
from effects.capture import NotCapturable, Unsupported
from effects.errors import InvalidInput
from effects.graph import DType
from effects.graph.contract import Contract
from effects.program import fail
from interpreters.capture.recording.conversion import is_representable
from interpreters.capture.recording.structure import tensors_in
from interpreters.lazy.executor import Executor, Run, typed_number
from interpreters.lazy.fragments import Fragment, Result
from interpreters.lazy.geometry import Geometry
from interpreters.lazy.host_work import HostWork
from interpreters.lazy.ledger import Ledger
from interpreters.lazy.lines import script_line
from interpreters.lazy.memories import Memory, storage_of
from interpreters.lazy.provenance import Provenance
from interpreters.lazy.tape import APART, WHOLE, Step
from interpreters.reference.evaluator import evaluate
from interpreters.runtime.float_mode import ieee_mode

_LARGE_BYTES = 256 << 10
"""An operand this large is worked on by the device if it is there."""
_BUFFER_BYTES = 4 << 20
"""A small write to a storage this large is made on the host, where it need not copy the rest."""
_MOST_SCALARS = 256


@final
class _Thread(threading.local):
    is_aside = False
    is_uploading = False
    """Meanwhile a copy is not made on the host, from where it would be copied again."""


@final
class Recorder:
    """Its methods are for use in `aside`, or in the dispatch mode, which does the same."""

    def __init__(self, run: Run, contract: Contract, provenance: Provenance | None) -> None:
        self.provenance = provenance
        self.executor = Executor(run, contract)
        self.ledger = Ledger()
        self.lock = threading.RLock()
        self.thread = _Thread()
        self.is_closed = False
        self.changes = 0
        """It grows with each draw and each write: the things that cannot be done twice."""
        self._scalars: dict[Hashable, dict[str, Array]] = {}

    @property
    def is_on(self) -> bool:
        return not (self.is_closed or self.thread.is_aside)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Inside, this thread has PyTorch as it is, and no other thread records."""
        was_aside = self.thread.is_aside
        with self.lock, torch._C.DisableTorchFunction():
            self.thread.is_aside = True
            try:
                yield
            finally:
                self.thread.is_aside = was_aside

    def refuse(self, operation: str, reason: str) -> NoReturn:
        with self.aside():
            self.executor.run(fail(NotCapturable((Unsupported(operation, script_line(), reason),))))
        raise AssertionError("a failure raises")

    def memory(self, storage: torch.UntypedStorage) -> Memory:
        found: Memory | None = getattr(storage, "_exact_memory", None)
        if found is None or found.owner is not self.thread:
            return Memory(storage, self.thread, made=False)
        return found

    def memories(self, tensors: Iterable[torch.Tensor]) -> list[Memory]:
        return [self.memory(storage_of(each)) for each in tensors if has_memory(each)]

    def adopt(self, tensors: Iterable[torch.Tensor], *, on_gpu: bool) -> None:
        """Take in the results of work on the host."""
        for tensor in tensors:
            Memory(storage_of(tensor), self.thread, made=True).on_gpu = on_gpu

    def note_read(self, tensor: torch.Tensor) -> None:
        """Bring it to the host, and enter it in the digest."""
        for memory in self.memories([tensor]):
            self.executor.fetch([memory])
            if memory.made and is_representable(tensor):
                geometry = Geometry.of(tensor)
                value = self.ledger.read(
                    Array(geometry.dtype, memory.host_elements(tensor, geometry))
                )
                if self.provenance:
                    parts = self.provenance.of_tensor(tensor, memory, geometry)
                    self.provenance.read(str(geometry.type), value, parts)

    def open(self, tensor: torch.Tensor, *, is_read: bool) -> None:
        """Let Python read and write its storage, which `is_read` enters in the digest."""
        for memory in self.memories([tensor]):
            self.executor.release(memory)
            if is_read and memory.made and not memory.is_noted:
                memory.is_noted, data = True, memory.host_bytes(storage_of(tensor))
                value = self.ledger.read(Array(DType.U8, data))
                if self.provenance:
                    parts = [int(value[:15], 16) if memory.lineage is None else memory.lineage]
                    self.provenance.read(f"a storage of {data.size:,} bytes", value, parts)
            memory.lineage = None

    def are_only_on_host(self, tensors: Iterable[torch.Tensor]) -> bool:
        memories = (self.memory(storage_of(each)) for each in tensors)
        return all(each.held is None and each.slot is None for each in memories)

    def overwrite(self, tensor: torch.Tensor, source: torch.Tensor) -> None:
        """Copy on the host. No dispatch mode may be on."""
        self._overwrite_on_host(self.memory(storage_of(tensor)))
        tensor.copy_(source)

    def perform(
        self,
        fragment: Fragment,
        tensors: Sequence[torch.Tensor],
        numbers: Sequence[float],
        work: HostWork = HostWork.NONE,
        stock: Callable[[], Any] | None = None,
    ) -> Any:
        """The operation's results. `stock` has PyTorch do it, which `work` may allow."""
        storages = list(map(storage_of, tensors))
        memories = list(map(self.memory, storages))
        self.changes += bool(fragment.writes or fragment.draws)
        lineage = self.provenance and self.provenance.of_operation(
            fragment, tensors, memories, numbers
        )
        results: list[Any]
        if stock and work is not HostWork.NONE and self._suits_host(fragment, memories, work):
            results = [self._by_stock(fragment, memories, work, stock)]
        else:
            results = [
                each.allocated()
                if type(each) is Result
                else None
                if each is None
                else tensors[each]
                for each in fragment.results
            ]
            if fragment.is_scalar and self._are_on_host(fragment, memories):
                self._evaluate(fragment, tensors, memories, numbers, results)
            else:
                self._record(fragment, tensors, storages, memories, numbers, results)
        if lineage is not None:
            changed = [
                *(memories[at] for at in fragment.writes),
                *self.memories(tensors_in(results)),
            ]
            for position, memory in enumerate(changed):
                memory.lineage = hash((lineage, position))
        return fragment.container(results) if fragment.container else results[0]

    def _are_on_host(self, fragment: Fragment, memories: Sequence[Memory]) -> bool:
        return all(memories[at].on_host for at in fragment.reads) and all(
            memories[at].on_host and memories[at].slot is None for at in fragment.writes
        )

    def _suits_host(self, fragment: Fragment, memories: Sequence[Memory], work: HostWork) -> bool:
        if work is not HostWork.COPY:
            return True
        if self.thread.is_uploading:
            return False
        pairs = [(x, m) for x, m in zip(fragment.operands, memories, strict=True) if x.count]
        if len(pairs) >= 4 and all(_is_sample(*pair) for pair in pairs):
            self.executor.fetch(memories)  # a data set that was made on the device
        return self._are_on_host(fragment, memories) and all(
            memory.on_host and not _is_heavy(geometry, memory) for geometry, memory in pairs
        )

    def _by_stock(
        self,
        fragment: Fragment,
        memories: Sequence[Memory],
        work: HostWork,
        stock: Callable[[], Any],
    ) -> torch.Tensor:
        (wanted,) = fragment.results
        for at in fragment.writes:
            self._overwrite_on_host(memories[at])
        result: torch.Tensor = wanted.allocated() if work is HostWork.EMPTY else stock()  # type: ignore[union-attr]
        if isinstance(wanted, Result):
            if work is HostWork.EMPTY:
                result.as_strided((storage_of(result).nbytes() // result.itemsize,), (1,)).zero_()
            elif result.stride() != wanted.strides:  # later formulas depend on them
                result = wanted.allocated().copy_(result)
            self.adopt([result], on_gpu=any(each.on_gpu for each in memories))
        return result

    def _overwrite_on_host(self, memory: Memory) -> None:
        self.executor.release(memory)
        memory.made, memory.is_noted = True, False

    def _evaluate(
        self,
        fragment: Fragment,
        tensors: Sequence[torch.Tensor],
        memories: Sequence[Memory],
        numbers: Sequence[float],
        results: Sequence[torch.Tensor],
    ) -> None:
        """An optimiser counts each parameter's steps in a tensor, and reads it at once."""
        geometries = fragment.operands
        given = [memories[at].host_elements(tensors[at], geometries[at]) for at in fragment.reads]
        key = fragment, *numbers, *(each.tobytes() for each in given)
        made = self._scalars.get(key)
        if made is None:
            with ieee_mode(), np.errstate(over="ignore"):
                inputs = {n: typed_number(numbers[at], dtype) for n, at, dtype in fragment.numbers}
            for at, elements in zip(fragment.reads, given, strict=True):
                inputs[f"operand/{at}"] = Array(geometries[at].dtype, elements)
            if len(self._scalars) >= _MOST_SCALARS:
                self._scalars.clear()
            made = evaluate(fragment.graph.under(self.executor.contract), inputs)
            self._scalars[key] = made
        for at in fragment.writes:
            self._overwrite_on_host(memories[at])
            memories[at].host_elements(tensors[at], geometries[at])[...] = made[
                f"written/{at}"
            ].data
        for at, result in enumerate(fragment.results):
            if isinstance(result, Result) and result.geometry.count:
                memory = Memory(storage_of(results[at]), self.thread, made=True)
                memory.on_gpu = any(each.on_gpu for each in memories)
                memory.host_elements(results[at], result.geometry)[...] = made[f"result/{at}"].data

    def _record(
        self,
        fragment: Fragment,
        tensors: Sequence[torch.Tensor],
        storages: Sequence[torch.UntypedStorage],
        memories: Sequence[Memory],
        numbers: Sequence[float],
        results: Sequence[torch.Tensor],
    ) -> None:
        executor, geometries = self.executor, fragment.operands
        # All that may cut the tape comes first.
        if executor.tape.ends_before(fragment):
            executor.cut()
        on_gpu = False
        for geometry, memory in zip(geometries, memories, strict=True):
            on_gpu |= memory.on_gpu
            if memory.dtype is not geometry.dtype and (memory.held or memory.slot is not None):
                executor.release(memory)
        apart = {
            at: torch.empty(tensors[at].shape, dtype=tensors[at].dtype, device="cpu")
            for at in fragment.writes
            if self._is_written_on_host(geometries[at], storages[at], memories[at])
        }

        tape = executor.tape
        reads, bases, offsets = [], [], []
        for at in fragment.reads:
            slot, offset = self._source(tensors[at], geometries[at], storages[at], memories[at])
            reads.append(slot)
            offsets.append(offset)
        for at in fragment.writes:
            geometry, storage = geometries[at], storages[at]
            if at in apart or geometry.fills(storage):
                bases.append(APART if at in apart else WHOLE)
                offsets.append(0)
            else:
                bases.append(self._slot(geometry, storage, memories[at]))
                offsets.append(int(tensors[at].storage_offset()) * geometry.parts)
        if len(bases) > 1:
            _chain_writes([memories[at] for at in fragment.writes], bases, tape.next_slot)
        given = tape.numbers
        named = [given.setdefault((x, numbers[at]), len(given)) for _, at, x in fragment.numbers]
        if fragment.checks:
            subject = f"{fragment.name} at {script_line()}"
            tape.faults += [InvalidInput(subject, reason) for reason in fragment.checks]
        tape.append(Step(fragment, tuple(reads), tuple(bases), tuple(named)), offsets)
        for at in fragment.writes:
            storage = storage_of(apart[at]) if at in apart else storages[at]
            self._produce(self.memory(storage), storage, geometries[at])
        for at, result in enumerate(fragment.results):
            if type(result) is Result and result.geometry.count:
                storage = storage_of(results[at])
                memory = Memory(storage, self.thread, made=True)
                memory.on_gpu = on_gpu
                self._produce(memory, storage, result.geometry)
        for at, written in apart.items():
            self._copy_back(written, tensors[at], geometries[at])

    def _produce(self, memory: Memory, storage: torch.UntypedStorage, geometry: Geometry) -> None:
        memory.slot = self.executor.tape.produce(memory)
        memory.held, memory.dtype = None, geometry.dtype
        memory.on_host = memory.is_noted = False
        memory.made = True
        memory.lock(storage)

    def _is_written_on_host(
        self, geometry: Geometry, storage: torch.UntypedStorage, memory: Memory
    ) -> bool:
        size = storage.nbytes()
        if size >= _BUFFER_BYTES and 64 * geometry.size_bytes < size and memory.slot is None:
            self.executor.release(memory)
            return True
        return memory.on_host and _stays_on_host(geometry, storage, memory)

    def _copy_back(self, written: torch.Tensor, tensor: torch.Tensor, geometry: Geometry) -> None:
        source, target = self.memories([written, tensor])
        self.executor.fetch([source])
        self._overwrite_on_host(target)
        elements = source.host_elements(written, Geometry.of(written))
        distinct = tuple(slice(extent) for extent in geometry.distinct_shape)
        target.host_elements(tensor, geometry)[...] = elements[distinct]

    def _source(
        self,
        tensor: torch.Tensor,
        geometry: Geometry,
        storage: torch.UntypedStorage,
        memory: Memory,
    ) -> tuple[int, int]:
        """The slot from which to read it, and its offset there."""
        if memory.on_host and (
            geometry.count == 1
            or 4 * geometry.size_bytes < storage.nbytes()
            or _stays_on_host(geometry, storage, memory)
        ):
            elements = Array(geometry.dtype, memory.host_elements(tensor, geometry))
            return self.executor.copied(elements), 0
        return self._slot(geometry, storage, memory), int(tensor.storage_offset()) * geometry.parts

    def _slot(self, geometry: Geometry, storage: torch.UntypedStorage, memory: Memory) -> int:
        if memory.slot is None:
            tape, dtype = self.executor.tape, geometry.dtype
            if memory.held is not None:
                memory.slot = tape.use(memory, memory.held)
            else:
                whole = memory.host_bytes(storage).view(dtype.numpy)
                if geometry.order is not None and whole.size == geometry.count:
                    whole = whole.reshape([geometry.shape[axis] for axis in geometry.order])
                memory.slot, memory.dtype = tape.upload(memory, Array(dtype, whole), storage), dtype
                memory.lock(storage)
        return memory.slot


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor, with elements in the host's memory."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and tensor.is_cpu and torch._C._has_storage(tensor) and tensor.numel() > 0


def _chain_writes(written: Sequence[Memory], bases: list[int], first_slot: int) -> None:
    """Of two writes to one storage, the second changes what the first has made."""
    latest: dict[Memory, int] = {}
    for at, memory in enumerate(written):
        if bases[at] >= 0:
            bases[at] = latest.get(memory, bases[at])
        if bases[at] != APART:
            latest[memory] = first_slot + at


def _stays_on_host(geometry: Geometry, storage: torch.UntypedStorage, memory: Memory) -> bool:
    return memory.is_exposed(storage) or storage.nbytes() % geometry.dtype.size != 0


def _is_sample(geometry: Geometry, memory: Memory) -> bool:
    """Whether it is a small part of what the device has computed already."""
    held = memory.held
    return memory.on_host or (held is not None and 4 * geometry.count <= held.type.count)


def _is_heavy(geometry: Geometry, memory: Memory) -> bool:
    is_there = memory.held is not None or memory.slot is not None
    return is_there and not geometry.dtype.is_integer and geometry.size_bytes >= _LARGE_BYTES
