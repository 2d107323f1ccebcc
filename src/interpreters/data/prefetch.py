"""Making the batches of the coming steps in threads, while the current one is computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias, final

from effects.data import Batch
from interpreters.refusal import Refusal

Maker: TypeAlias = Callable[[int], Batch]

_STRETCHES_A_THREAD = 2


@final
class Ahead:
    """A thread for each maker. They take turns at stretches of `length` steps."""

    def __init__(self, makers: Sequence[Maker], steps: int, length: int) -> None:
        self._lanes = [(ThreadPoolExecutor(1, "spectralmc-data"), make) for make in makers]
        self._stretches = -(-steps // length)
        self._steps = steps
        self._length = length
        self._begun: dict[int, Future[list[Batch | Refusal]]] = {}
        self._current: tuple[int, list[Batch | Refusal]] = -1, []

    def load(self, step: int) -> Batch:
        stretch, position = divmod(step, self._length)
        if stretch != self._current[0]:
            self._current = stretch, self._moved_to(stretch)
        made = self._current[1][position]
        if isinstance(made, Refusal):
            raise made
        return made

    def alone(self, step: int) -> Batch:
        """One batch, with no work on those that follow, which may never be wanted."""
        thread, make = self._lanes[0]
        return thread.submit(make, step).result()

    def close(self) -> None:
        for thread, _ in self._lanes:
            thread.shutdown(cancel_futures=True)

    def _moved_to(self, stretch: int) -> list[Batch | Refusal]:
        wanted = range(stretch, self._stretches)[: _STRETCHES_A_THREAD * len(self._lanes) + 1]
        for stale in [number for number in self._begun if number not in wanted]:
            self._begun.pop(stale).cancel()
        for number in wanted:
            if number not in self._begun:
                thread, make = self._lanes[number % len(self._lanes)]
                steps = range(number * self._length, self._steps)[: self._length]
                self._begun[number] = thread.submit(_made, make, steps)
        return self._begun.pop(stretch).result()


def _made(make: Maker, steps: range) -> list[Batch | Refusal]:
    """A failure waits for its own step, so that looking ahead never changes an outcome."""
    batches: list[Batch | Refusal] = []
    for step in steps:
        try:
            batches.append(make(step))
        except Refusal as refusal:
            batches.append(refusal)
    return batches
