"""The entry point that watches what runs spend."""

from __future__ import annotations

import contextlib

from effects.devices import Device, home
from interpreters.cache import cache_folder
from interpreters.gauge import Gauge, gauging


def metering(device: Device) -> contextlib.AbstractContextManager[Gauge]:
    """Counts the device's memory that runs take inside the block."""
    return gauging(home(device))


def cached_modules() -> set[str]:
    """The names in the kernel cache. A new one means that something was compiled."""
    return {entry.name for entry in (cache_folder() / "kernels").glob("*")}
