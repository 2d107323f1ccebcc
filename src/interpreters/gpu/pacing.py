"""Keeping a GPU's queue short. A queued kernel cannot be taken back, so Ctrl-C waits for all."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, final

from interpreters.compiler import kernel as k
from interpreters.compiler.index import point_count

STRETCH_WORK = 1 << 42
"""In multiply-adds: about a fifth of a second on an H100."""

_STRETCHES_AHEAD = 2
_LEAST_ELEMENT_WORK = 64
"""Reading and writing an element takes about as long as this many multiply-adds."""
_GUESSED_TURNS = 64
"""How often a loop turns is known only when it runs."""


class Stretch(NamedTuple):
    calls: slice
    work: int


def work_of(kernel: k.Kernel) -> int:
    """A rough figure, on which no result depends."""
    order, points = kernel.order, point_count(kernel.axes)
    if isinstance(order, k.Alongside):
        return sum(map(work_of, order.members))
    if isinstance(order, k.Phased):
        return points * sum(map(work_of, order.phases))
    each = max(_LEAST_ELEMENT_WORK, len(kernel.instructions) * _GUESSED_TURNS**kernel.has_loop)
    if isinstance(order, k.Independent):
        return points * each
    if isinstance(order, k.Multiplied):
        return points * (order.inner.extent + each)
    return points * order.inner.extent * (1 if isinstance(order, k.Attending) else each)


def stretches(works: Sequence[int]) -> list[Stretch]:
    """Consecutive calls, cut wherever they come to `STRETCH_WORK`. Most plans are one stretch."""
    found, first, total = [], 0, 0
    for end, work in enumerate(works, 1):
        total += work
        if total >= STRETCH_WORK or end == len(works):
            found.append(Stretch(slice(first, end), total))
            first, total = end, 0
    return found


@final
class Pacer:
    """Makes the host wait while it is far ahead, which still leaves the GPU a stretch to run."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._unmarked = 0
        self._marks: deque[Any] = deque()

    def before(self, work: int) -> None:
        """Call it before queueing that much."""
        if self._unmarked >= STRETCH_WORK:
            self._unmarked = 0
            self._marks.append(self._stream.record_event())
            while len(self._marks) >= _STRETCHES_AHEAD:
                self._marks.popleft().synchronize()
        self._unmarked += work
