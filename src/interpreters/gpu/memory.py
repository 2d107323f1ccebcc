"""GPU and pinned memory, and the streams that copy it. torch has them for both vendors."""

from __future__ import annotations

import ctypes
import functools
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, final

import torch

from effects.arrays import Array
from effects.compute import GpuArray
from effects.devices import Gpu, Pageable, Pinned, Placement
from effects.errors import DeviceUnavailable, OutOfMemory
from effects.graph import TensorType
from effects.transfers import Direct, Staged, Stay, TransferPlan
from interpreters.refusal import Refusal
from interpreters.runtime.memory import (
    Block,
    Bytes,
    HostMemory,
    Layout,
    Pieces,
    pageable_block,
    pageable_bytes,
)

_UPLOADS_AHEAD = 2
"""How far uploads may run ahead of computing. Without a limit they would fill the device."""

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""Elements are copied as integers, which no copy alters."""

_cuda: Any = torch.cuda  # its streams and events have no type annotations


@functools.cache
def streams(index: int) -> tuple[Any, Any]:
    """For computing and for uploads. Runs share them, because torch pools memory by stream."""
    return _cuda.Stream(index), _cuda.Stream(index)


def free_bytes(device: Gpu) -> int:
    pooled = torch.cuda.memory_reserved(device.index) - torch.cuda.memory_allocated(device.index)
    return torch.cuda.mem_get_info(device.index)[0] + pooled


def _own_handle(stream: Any) -> Any:
    """As a context it is ten times quicker than `torch.cuda.stream`, but serves only one thread."""
    identity = "stream_id", "device_index", "device_type"
    return _cuda.Stream(**{name: getattr(stream, name) for name in identity})


def _over(data: Bytes) -> torch.Tensor:
    """A tensor over an array's memory, even read-only, since torch copies with several threads."""
    if data.size == 0:
        return torch.empty(0, dtype=torch.uint8)
    memory = (ctypes.c_uint8 * data.size).from_address(data.ctypes.data)
    return torch.frombuffer(memory, dtype=torch.uint8)


def _pinned(size_bytes: int) -> torch.Tensor:
    try:
        # One made in inference mode could not be written by a later program outside it.
        with torch.inference_mode(False):
            return torch.empty(size_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)
    except RuntimeError as error:
        raise Refusal(OutOfMemory(Pinned(), size_bytes)) from error


def _words_at(block: Block, offset: int, held: TensorType) -> torch.Tensor:
    stretch: torch.Tensor = block.data[offset : offset + held.size_bytes]
    return stretch.view(_WORDS[held.dtype.size]).view(held.shape)


@final
class _Ring:
    """Pinned buffers used in turn. One is handed out only when its last copy has ended."""

    def __init__(self, plan: Staged) -> None:
        self._plan = plan
        self._slots: deque[tuple[torch.Tensor, Any]] = deque()

    def next(self) -> tuple[torch.Tensor, Any]:
        """A free buffer, and the event to record after the copy that uses it."""
        if len(self._slots) < self._plan.buffers:
            self._slots.append((_pinned(self._plan.piece_bytes), _cuda.Event()))
        else:
            self._slots.rotate(-1)
            self._slots[-1][1].synchronize()
        return self._slots[-1]


@final
class GpuMemory:
    def __init__(self, device: Gpu) -> None:
        self._device = device
        self._computing, self._uploading = map(_own_handle, streams(device.index))
        self._host = HostMemory()
        self._ring = functools.cache(_Ring)
        self._progress: deque[Any] = deque()

    def allocate(self, placement: Placement, size_bytes: int) -> Block:
        with self._computing:
            return self._allocated(placement, size_bytes)

    def write(self, plan: TransferPlan, pieces: Pieces, placement: Placement, size: int) -> Block:
        if isinstance(placement, Pageable):
            return self._host.write(plan, pieces, placement, size)
        if not isinstance(plan, Staged) or placement != self._device:
            with self._computing:
                block = self._allocated(placement, size)
                for offset, data in pieces:
                    block.data[offset : offset + data.size].copy_(_over(data))
            return block
        self._wait_for_computing()
        with self._uploading:
            block = self._allocated(placement, size)
            for start, end, parts in _cut(pieces, size, plan.piece_bytes):
                buffer, copied = self._ring(plan).next()
                for offset, data in parts:
                    buffer[offset : offset + data.size].copy_(_over(data))
                block.data[start:end].copy_(buffer[: end - start], non_blocking=True)
                copied.record(self._uploading)
        return self._handed_over(block)

    def read(self, plan: TransferPlan, block: Block, offset: int, size_bytes: int) -> Bytes:
        if isinstance(block.placement, Pageable):
            return self._host.read(plan, block, offset, size_bytes)
        result = pageable_bytes(size_bytes)
        source, target = block.data[offset : offset + size_bytes], _over(result)
        with self._computing:
            if not isinstance(plan, Staged) or block.placement != self._device:
                target.copy_(source)
                return result
            in_flight: deque[tuple[torch.Tensor, torch.Tensor, Any]] = deque()
            for start in range(0, size_bytes, plan.piece_bytes):
                piece, place = (each[start : start + plan.piece_bytes] for each in (source, target))
                if len(in_flight) == plan.buffers:
                    _land(*in_flight.popleft())
                buffer, copied = self._ring(plan).next()
                buffer[: len(piece)].copy_(piece, non_blocking=True)
                copied.record(self._computing)
                in_flight.append((place, buffer, copied))
        for each in in_flight:
            _land(*each)
        return result

    def copy(self, plan: TransferPlan, block: Block, destination: Placement) -> Block:
        size = len(block.data)
        if isinstance(block.placement, Pageable):
            return self.write(plan, [(0, block.data)], destination, size)
        if isinstance(destination, Pageable):
            return pageable_block(self.read(plan, block, 0, size))
        assert not isinstance(plan, Stay | Staged)
        if plan == Direct(blocking=False) and destination == self._device:
            self._wait_for_computing()
            # torch's pinned allocator holds the source back from reuse until this copy has ended.
            with self._uploading:
                copy = self._allocated(destination, size)
                copy.data.copy_(block.data, non_blocking=True)
            return self._handed_over(copy)
        with self._computing:
            copy = self._allocated(destination, size)
            copy.data.copy_(block.data)
        for end in block.placement, destination:
            if isinstance(end, Gpu):
                _cuda.synchronize(end.index)
        return copy

    def imported(self, arrays: Mapping[str, GpuArray], layout: Layout, home: Placement) -> Block:
        block = self.allocate(home, layout.size_bytes)
        with self._on_callers_stream():
            for name, array in arrays.items():
                assert isinstance(array.data, torch.Tensor)
                if array.type.count:
                    target = _words_at(block, layout.offsets[name], array.type)
                    target.copy_(array.data.view(target.dtype))
        return block

    def exported(self, block: Block, layout: Layout) -> Mapping[str, Array | GpuArray]:
        """Copies. The block's address can then recur, and its plan be replayed as one graph."""
        arrays = {}
        with self._on_callers_stream():
            for name, held in layout.types.items():
                try:
                    words = _WORDS[held.dtype.size]
                    data = torch.empty(held.shape, dtype=words, device=block.data.device)
                except torch.OutOfMemoryError:
                    raise Refusal(OutOfMemory(self._device, held.size_bytes)) from None
                if held.count:
                    data.copy_(_words_at(block, layout.offsets[name], held))
                arrays[name] = GpuArray(self._device, held, data)
        return arrays

    @contextmanager
    def _on_callers_stream(self) -> Iterator[None]:
        """What is queued inside comes after all our work so far, and before any that follows.

        So the caller's tensors are only ever touched on its own stream, as by any torch operation.
        """
        callers = _cuda.current_stream(self._device.index)
        callers.wait_stream(self._computing)
        try:
            yield
        finally:
            self._computing.wait_stream(callers)

    def _allocated(self, placement: Placement, size_bytes: int) -> Block:
        if isinstance(placement, Pageable):
            return self._host.allocate(placement, size_bytes)
        if isinstance(placement, Pinned):
            data = _pinned(size_bytes)
        elif type(placement) is not type(self._device) or placement.index >= _cuda.device_count():
            raise Refusal(DeviceUnavailable(placement, f"a run on {self._device} cannot reach it"))
        else:
            try:
                data = torch.empty(size_bytes, dtype=torch.uint8, device=f"cuda:{placement.index}")
            except torch.OutOfMemoryError:
                raise Refusal(OutOfMemory(placement, size_bytes)) from None
        return Block(placement, data.data_ptr(), data)

    def _wait_for_computing(self) -> None:
        self._progress.append(self._computing.record_event())
        if len(self._progress) > _UPLOADS_AHEAD:
            self._progress.popleft().synchronize()

    def _handed_over(self, block: Block) -> Block:
        """Make computing wait for the upload, and keep the block from reuse while it is read."""
        self._computing.wait_stream(self._uploading)
        block.data.record_stream(self._computing)
        return block


def _land(place: torch.Tensor, buffer: torch.Tensor, copied: Any) -> None:
    copied.synchronize()
    place.copy_(buffer[: len(place)])


def _cut(pieces: Pieces, size: int, piece_bytes: int) -> Iterator[tuple[int, int, Pieces]]:
    """Each stretch of the block, with the host bytes that fall in it at their offsets there."""
    remaining = deque(pieces)
    for start in range(0, size, piece_bytes):
        end = min(start + piece_bytes, size)
        parts = []
        while remaining and remaining[0][0] < end:
            offset, data = remaining.popleft()
            parts.append((offset - start, data[: end - offset]))
            if offset + data.size > end:
                remaining.appendleft((end, data[end - offset :]))
        yield start, end, parts
