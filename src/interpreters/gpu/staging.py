"""Copies between pageable memory and a GPU, a piece at a time through pinned buffers."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, final

import torch

from effects.devices import Pinned
from effects.errors import OutOfMemory
from effects.transfers import Staged
from interpreters.compiled import usable_cores
from interpreters.memory import Bytes, Pieces
from interpreters.refusal import Refusal

_TASK_BYTES = 2 << 20
_MOST_COPIERS = 10
"""Smaller tasks, or more threads, only contend for Python's lock."""

_cuda: Any = torch.cuda  # its events have no type annotations


def tensor_over(data: Bytes) -> torch.Tensor:
    """A tensor over an array's memory, even read-only, since torch copies with several threads."""
    if data.size == 0:
        return torch.empty(0, dtype=torch.uint8)
    memory = (ctypes.c_uint8 * data.size).from_address(data.ctypes.data)
    return torch.frombuffer(memory, dtype=torch.uint8)


def pinned_bytes(size_bytes: int) -> torch.Tensor:
    try:
        return torch.empty(size_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)
    except RuntimeError as error:
        raise Refusal(OutOfMemory(Pinned(), size_bytes)) from error


class _Passing(NamedTuple):
    """A piece on its way to `place` through `buffer`."""

    place: torch.Tensor
    buffer: torch.Tensor
    copied: Any
    """The event that follows the GPU's copy."""
    filling: Sequence[Future[None]] = ()


@final
class Staging:
    """The buffers are used in turn. The GPU's copies go on `stream`, which must be current."""

    def __init__(self, plan: Staged) -> None:
        self._plan = plan
        self._slots: deque[tuple[torch.Tensor, Any]] = deque()
        self._copiers = ThreadPoolExecutor(min(usable_cores(), _MOST_COPIERS), "spectralmc-staging")

    def upload(self, pieces: Pieces, target: torch.Tensor, stream: Any) -> None:
        plan, passing = self._plan, deque[_Passing]()
        # torch's threads start sooner, but all wait for the slowest at the end of every piece.
        is_long = len(target) > plan.piece_bytes * plan.buffers
        try:
            for start, end, parts in _cut(pieces, len(target), plan.piece_bytes):
                piece = self._next(target[start:end])
                if is_long:
                    piece = piece._replace(filling=self._begin_filling(piece.buffer.numpy(), parts))
                else:
                    for offset, data in parts:
                        piece.buffer[offset : offset + data.size].copy_(tensor_over(data))
                passing.append(piece)
                if not is_long or len(passing) == plan.buffers:
                    _send(passing.popleft(), stream)
            while passing:
                _send(passing.popleft(), stream)
        finally:
            for piece in passing:  # or a late thread could write into the next upload
                wait(piece.filling)

    def download(self, source: torch.Tensor, target: torch.Tensor, stream: Any) -> None:
        step, passing = self._plan.piece_bytes, deque[_Passing]()
        for start in range(0, len(source), step):
            if len(passing) == self._plan.buffers:
                _land(passing.popleft())
            passing.append(piece := self._next(target[start : start + step]))
            piece.buffer.copy_(source[start : start + step], non_blocking=True)
            piece.copied.record(stream)
        for piece in passing:
            _land(piece)

    def _next(self, place: torch.Tensor) -> _Passing:
        """A buffer is handed out only when its last copy has ended."""
        if len(self._slots) < self._plan.buffers:
            self._slots.append((pinned_bytes(self._plan.piece_bytes), _cuda.Event()))
        else:
            self._slots.rotate(-1)
            self._slots[-1][1].synchronize()
        buffer, copied = self._slots[-1]
        return _Passing(place, buffer[: len(place)], copied)

    def _begin_filling(self, room: Bytes, parts: Pieces) -> list[Future[None]]:
        tasks = _cut(parts, len(room), _TASK_BYTES)
        return [self._copiers.submit(_fill, room[start:end], own) for start, end, own in tasks]


def _fill(room: Bytes, parts: Pieces) -> None:
    for offset, data in parts:
        room[offset : offset + data.size] = data


def _send(piece: _Passing, stream: Any) -> None:
    for each in piece.filling:
        each.result()
    piece.place.copy_(piece.buffer, non_blocking=True)
    piece.copied.record(stream)


def _land(piece: _Passing) -> None:
    piece.copied.synchronize()
    piece.place.copy_(piece.buffer)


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
