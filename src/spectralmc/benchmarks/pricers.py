"""The pricers rows."""

from effects.devices import Device
from spectralmc.benchmarks.results import Benchmark


def benchmarks(device: Device) -> list[Benchmark]:
    return []
