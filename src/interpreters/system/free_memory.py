"""How much memory a device has left."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from effects.devices import Device, Gpu

_GROUPS = Path("/sys/fs/cgroup")
_VERSIONS = (
    (_GROUPS, "memory.max", "anon"),
    (_GROUPS / "memory", "memory.limit_in_bytes", "total_rss"),
)
"""Each version of control groups: its root, its limit, and the use that cannot be reclaimed."""


def free_bytes(device: Device) -> int:
    if not isinstance(device, Gpu):
        return max(0, min([1024 * _figure(Path("/proc/meminfo"), "MemAvailable:"), *_allowances()]))
    from interpreters.gpu import memory  # late, so that a run on the CPU does without torch

    return memory.free_bytes(device)


def _figure(table: Path, name: str) -> int:
    words = table.read_text().split()
    return int(words[words.index(name) + 1])


def _allowances() -> Iterator[int]:
    """What is left under each limit that a container or a job scheduler has set."""
    groups = {Path()}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path(name.lstrip("/"))
                groups |= {own, *own.parents}
    for root, limit, used in _VERSIONS:
        for folder in (root / group for group in groups):
            with suppress(OSError, ValueError):  # no such group, or its limit is "max"
                yield int((folder / limit).read_text()) - _figure(folder / "memory.stat", used)
