"""Sensor streams of different rates, resampled onto one clock.

`align` and `stage` give programs for `spectralmc.run`.
"""

from spectralmc.streams.aligning import Aligned, Staged, align, stage
from spectralmc.streams.grids import grid
from spectralmc.streams.stream import Stream

__all__ = ["Aligned", "Staged", "Stream", "align", "grid", "stage"]
