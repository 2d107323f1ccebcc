"""Counting the memory that blocks hold, for as long as someone asks."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import final

from attrs import define, field

from effects.devices import Placement


@final
@define(eq=False)
class Gauge:
    placement: Placement
    live_bytes: int = 0
    peak_bytes: int = 0
    _counted: dict[weakref.ref[object], int] = field(factory=dict, init=False)

    def hold(self, owner: object, size_bytes: int) -> None:
        """Count these bytes until `owner` is freed."""
        self._add(size_bytes)
        self._counted[weakref.ref(owner, self._freed)] = size_bytes

    def _freed(self, owner: weakref.ref[object]) -> None:
        self._add(-self._counted.pop(owner))

    def _add(self, size_bytes: int) -> None:
        self.live_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


GAUGES: ContextVar[tuple[Gauge, ...]] = ContextVar("gauges", default=())


@contextmanager
def gauging(placement: Placement) -> Iterator[Gauge]:
    gauge = Gauge(placement)
    GAUGES.set((*GAUGES.get(), gauge))
    try:
        yield gauge
    finally:
        GAUGES.set(tuple(each for each in GAUGES.get() if each is not gauge))
