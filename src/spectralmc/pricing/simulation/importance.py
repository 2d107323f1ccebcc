"""Importance sampling: how far to shift the leading normals, by the cross-entropy method."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from effects.program import Steps, program
from spectralmc.pricing.simulation.blocks import BLOCK_PATHS
from spectralmc.pricing.simulation.estimator import SEQUENCES
from spectralmc.pricing.simulation.launches import Draw, Floats, Launcher, LaunchError
from spectralmc.tables.table import Column

PILOT_BLOCKS = 16
FAR = 0.15
"""A strike is far if the payoff rests, in effect, on less than this share of the paths."""
BLURS = (1.0, 0.25, 0.06, 0.01)
"""A blurred payoff is felt from far away. Each round sharpens it, from where the last one led."""


@program
def shifts_for(launcher: Launcher, columns: Mapping[str, Column]) -> Steps[Floats, LaunchError]:
    """[contracts, shifted]: zero but for far strikes. The pilots' paths serve nothing else."""
    shifts = np.zeros((len(columns["sign"]), launcher.scheme.shifted))
    sums = yield from _pilot(launcher, columns, shifts, 0, 0.0)
    total, squares = sums[:, 0], sums[:, 1]
    far = (squares == 0) | (total * total < FAR * PILOT_BLOCKS * BLOCK_PATHS * squares)
    distant = {name: column[far] for name, column in columns.items()}
    for turn, blur in enumerate(BLURS, 1):
        sums = yield from _pilot(launcher, distant, shifts[far], turn, blur)
        total, moments = sums[:, :1], sums[:, 2:]
        shifts[far] = np.divide(moments, total, out=shifts[far], where=total > 1e-300)
    return shifts


@program
def _pilot(
    launcher: Launcher, columns: Mapping[str, Column], shifts: Floats, turn: int, blur: float
) -> Steps[Floats, LaunchError]:
    own = range(SEQUENCES + turn, SEQUENCES + turn + 1)
    draw = Draw(sequences=own, blocks=PILOT_BLOCKS, blur=blur)
    sums, _ = yield from launcher.sums("pilot", columns, shifts, draw)
    return sums[:, 0]
