"""How matrix units cut up an exact product. Every choice gives the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from attrs import frozen

from interpreters.render.gpu_target import GpuTarget, MatrixInstructions
from interpreters.render.tilings import PROCESSORS

DEPTH = 64
"""The inner steps in one stage of a warpgroup's tile."""

_MOST_STAGES = 8
_MULTIPLY_ADDS_A_CYCLE = 2048


def warp_sides(target: GpuTarget) -> tuple[int, ...]:
    """Of the square tiles for `mma.sync`. Hopper uses them only for operands that lie oddly."""
    return (64,) if target.matrix_instructions is MatrixInstructions.WARPGROUP else (128, 64)


def warp_side(target: GpuTarget, batch: int, rows: int, columns: int) -> int:
    """The large one if it gives every processor work."""
    large, small = max(warp_sides(target)), min(warp_sides(target))
    tiles = batch * -(-rows // large) * -(-columns // large)
    return large if tiles >= PROCESSORS and min(rows, columns) > small else small


@final
@frozen
class WarpgroupTiling:
    """A block computes `rows` by `columns`. A `cluster` of them, stacked, share loads."""

    rows: int
    columns: int
    cluster: int
    efficiency: float
    """The measured share of the peak rate, when there is work for every processor."""

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}" + f"x{self.cluster}" * (self.cluster > 1)

    @property
    def threads(self) -> int:
        return 128 + 2 * self.rows

    def tiles(self, batch: int, rows: int, columns: int) -> int:
        """Each is a whole cluster's."""
        return batch * -(-rows // (self.rows * self.cluster)) * -(-columns // self.columns)

    def stages(self, shared_bytes: int) -> tuple[int, int]:
        """How many fit beside the rest of `Warpgroups::Shared`, and the bytes of it all."""
        patches, scales, barriers = 128 * self.rows, 24 * (self.rows + self.columns), 512
        rest, each = patches + scales + barriers, 2 * DEPTH * (self.rows + self.columns)
        stages = min((shared_bytes - rest) // each, _MOST_STAGES)
        return stages, rest + stages * each

    def cycles(self, batch: int, rows: int, columns: int, inner: int) -> float:
        turns = -(-self.tiles(batch, rows, columns) * self.cluster // PROCESSORS)
        work = turns * self.rows * self.columns * max(inner, 256)
        return work / (_MULTIPLY_ADDS_A_CYCLE * self.efficiency)


_ANY_LAYOUT = WarpgroupTiling(128, 128, 2, 0.79), WarpgroupTiling(64, 64, 1, 0.42)
_SHORT = WarpgroupTiling(64, 128, 1, 0.56)
_FURTHER = {
    "kk": (WarpgroupTiling(128, 192, 2, 0.83), WarpgroupTiling(128, 160, 2, 0.82), _SHORT),
    "kx": (_SHORT,),
}
"""Rounding leaves both operands dense along the inner axis, and experts' weights lie across it."""


def for_layout(layout: str) -> tuple[WarpgroupTiling, ...]:
    return _ANY_LAYOUT + _FURTHER.get(layout, ())


def choose(layout: str, shape: Sequence[int], *, has_residual: bool) -> WarpgroupTiling:
    """`shape` is the batch, rows, columns and inner extent."""
    # The widest tile leaves no registers for loads to wait in.
    roomy = (each for each in for_layout(layout) if not has_residual or each.columns <= 160)
    return min(roomy, key=lambda tiling: tiling.cycles(*shape))
