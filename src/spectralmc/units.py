"""Durations and sizes as people read them."""

from __future__ import annotations

from collections.abc import Sequence


def _scaled(number: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:.3g} {units[-1]}" if number < 999.5 else f"{number:,.0f} {units[-1]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def size(size_bytes: float) -> str:
    return _scaled(size_bytes, ("B", "kB", "MB", "GB", "TB"))
