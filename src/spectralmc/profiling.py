"""The entry point that watches what runs spend."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import final

from attrs import asdict

from effects.devices import Device, home
from effects.profile import EffectCost, KernelCost
from interpreters.backend.kernel_cache import cache_folder
from interpreters.observers.profiler import Profiler
from interpreters.runtime.memory_meter import Gauge, gauging
from spectralmc.units import aligned, duration, size

_TRACKS = {"effects": 1, "kernels": 2}


@final
class Profile:
    """Where the time and memory went, in the runs so far. `str` gives the dearest of each."""

    def __init__(self, profiler: Profiler) -> None:
        self._profiler = profiler

    @property
    def effects(self) -> list[EffectCost]:
        return sorted(self._profiler.effects(), key=lambda each: -each.seconds)

    @property
    def kernels(self) -> list[KernelCost]:
        return sorted(self._profiler.kernels(), key=lambda each: -each.seconds)

    def chrome_trace(self) -> str:
        """JSON for Perfetto or chrome://tracing, with `effects` and `kernels` as further keys."""
        names = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": track}}
            for track, number in _TRACKS.items()
        ]
        events = [
            {"ph": "X", "name": span.name, "pid": 1, "tid": _TRACKS[span.track]}
            | {"ts": 1e6 * span.start_seconds, "dur": 1e6 * span.seconds}
            | {"args": {"detail": span.detail}}
            for span in self._profiler.spans
        ]
        return json.dumps(
            {
                "traceEvents": [*names, *events],
                "effects": [asdict(each) for each in self.effects],
                "kernels": [asdict(each) | {"seconds": each.seconds} for each in self.kernels],
            }
        )

    def summary(self, rows: int = 25) -> str:
        kernels = self.kernels
        tables = [_effect_table(self.effects[:rows])]
        if kernels:
            tables += [_kernel_table(kernels, rows), _origin_table(kernels, rows)]
        return "\n\n".join(tables)

    def __str__(self) -> str:
        return self.summary()


_SURROUNDING: ContextVar[Profile | None] = ContextVar("profile", default=None)
"""Read once where a program is started. The interpreters are handed their profiler."""


@contextmanager
def _surrounded_by(found: Profile | None) -> Iterator[None]:
    token = _SURROUNDING.set(found)
    try:
        yield
    finally:
        _SURROUNDING.reset(token)


@contextmanager
def profile() -> Iterator[Profile]:
    """Watch every run that this thread starts inside the block. No result changes."""
    found = Profile(Profiler())
    with _surrounded_by(found):
        yield found


def unprofiled() -> AbstractContextManager[None]:
    return _surrounded_by(None)


def profiler_of(given: Profile | None) -> Profiler | None:
    """That of `given`, or else of the `profile` block that the caller is in."""
    found = given or _SURROUNDING.get()
    return found._profiler if found else None


def metering(device: Device) -> AbstractContextManager[Gauge]:
    """Counts the device's memory that runs take inside the block."""
    return gauging(home(device))


def cached_modules() -> set[str]:
    """The names in the kernel cache. A new one means that something was compiled."""
    return {entry.name for entry in (cache_folder() / "kernels").glob("*")}


def _effect_table(effects: list[EffectCost]) -> str:
    rows = [
        [e.name, f"{e.count:,}", duration(e.seconds), size(e.moved_bytes), size(e.peak_bytes)]
        for e in effects
    ]
    return aligned(["effect", "count", "time", "moved", "peak memory"], rows)


def _seconds(kernels: list[KernelCost]) -> float:
    return sum(kernel.seconds for kernel in kernels)


def _principal(kernel: KernelCost) -> str:
    return kernel.origins[0] if kernel.origins else "unknown"


def _kernel_table(kernels: list[KernelCost], rows: int) -> str:
    """Calls of the same code, as in the layers of a transformer, make one row."""
    same: dict[str, list[KernelCost]] = defaultdict(list)
    for kernel in kernels:
        same[kernel.name].append(kernel)
    total, cells, origins = _seconds(kernels), [], ["origin"]
    for calls in sorted(same.values(), key=_seconds, reverse=True)[:rows]:
        first, seconds = calls[0], _seconds(calls)
        each = seconds / sum(call.launches for call in calls)
        peak = max(call.peak_bytes for call in calls)
        times = f"{seconds / total:.1%}", str(len(calls)), duration(each)
        shape = "x".join(map(str, first.shape))
        cells.append([first.variant, shape, *times, size(first.moved_bytes), size(peak)])
        others = len({origin for call in calls for origin in call.origins}) - 1
        origins.append(_principal(first) + f" +{others}" * (others > 0))
    header = ["kernel", "shape", "share", "calls", "each", "bytes", "peak memory"]
    lines = aligned(header, cells, text_columns=2).splitlines()
    return "\n".join(map("  ".join, zip(lines, origins, strict=True)))


def _origin_table(kernels: list[KernelCost], rows: int) -> str:
    same: dict[str, list[KernelCost]] = defaultdict(list)
    for kernel in kernels:
        same[_principal(kernel)].append(kernel)
    total = _seconds(kernels)
    dearest = sorted(same.items(), key=lambda item: -_seconds(item[1]))[:rows]
    cells = [
        [origin, str(len(calls)), duration(_seconds(calls)), f"{_seconds(calls) / total:.1%}"]
        for origin, calls in dearest
    ]
    return aligned(["origin", "calls", "time", "share"], cells)
