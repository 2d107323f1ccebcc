"""Who may use an open device, and when: one thread at a time, in one process, until it closes."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar, final

from attrs import define

from effects.errors import SessionUnavailable, StateConsumed
from interpreters.refusal import Refusal
from interpreters.runtime.memory import Block, Layout

T = TypeVar("T")

CLOSED = SessionUnavailable("the session is closed: open another")
FORKED = SessionUnavailable(
    "the session belongs to the process that this one was forked from: open another here"
)
_REENTERED = SessionUnavailable(
    "the session was used from a signal handler or a finaliser, in the middle of its own work"
)
_FREED = SessionUnavailable("these tensors were freed when their session closed")
_FOREIGN = SessionUnavailable(
    "these tensors belong to another session: fetch them there, and place them here"
)


@final
@define(eq=False)
class Storage:
    """What a `Resident` refers to."""

    layout: Layout
    block: Block | StateConsumed | SessionUnavailable
    """The memory, or else why it is gone."""
    owner: Owner | None
    """None for what `run` leaves, which outlives it and serves any later program."""

    def opened(self) -> Block:
        if type(self.block) is not Block:
            raise Refusal(self.block)
        return self.block


@final
class Owner:
    """The lock is held for one effect and not for a program, whose callbacks and loaders may wait
    on other programs of the same session.
    """

    def __init__(self, finish: Callable[[], None] = lambda: None, *, keeps: bool = False) -> None:
        """`finish` closes the device. `keeps` says that tensors end with this owner."""
        self._keeps = keeps
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._busy = self._closed = False
        self._stored: weakref.WeakSet[Storage] = weakref.WeakSet()
        self._finish = weakref.finalize(self, _only_in, self._process, finish)
        self._finish.atexit = False

    def storage(self, layout: Layout, block: Block) -> Storage:
        storage = Storage(layout, block, self if self._keeps else None)
        if self._keeps:
            self._stored.add(storage)
        return storage

    def block_of(self, storage: Storage) -> Block:
        block = storage.block
        if type(block) is not Block:
            raise Refusal(block)
        if storage.owner is not None and storage.owner is not self:
            raise Refusal(_FOREIGN)
        return block

    def held(self) -> set[Block]:
        with self._lock:
            return {each.block for each in self._stored if isinstance(each.block, Block)}

    def alone(self, work: Callable[..., T], arguments: tuple[object, ...]) -> T:
        """Do `work` while nothing else uses the device."""
        if os.getpid() != self._process:  # asked first, since the lock may have been forked held
            raise Refusal(FORKED)
        with self._lock:
            if self._closed or self._busy:
                raise Refusal(CLOSED if self._closed else _REENTERED)
            try:
                self._busy = True
                return work(*arguments)
            finally:
                self._busy = False
                if self._closed:
                    self.close()

    def close(self) -> None:
        """From inside `alone`, as in a signal handler, this acts when the work has ended."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
            if not self._busy:
                for storage in self._stored:
                    storage.block = _FREED
                self._finish()


def _only_in(process: int, finish: Callable[[], None]) -> None:
    """A forked child has neither the threads nor the GPU's context that `finish` waits for."""
    if os.getpid() == process:
        finish()
