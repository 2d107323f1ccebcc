"""Running any number of blocks, in launches of one size, and adding up their sums in order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.arrays import Array
from effects.compute import ComputeError, Fetch, Infer, Place, Resident, TransferError
from effects.devices import Gpu
from effects.graph import DType, Graph
from effects.process import ReportProgress
from effects.program import Steps, program
from spectralmc.pricing.simulation.blocks import BLOCK_POINTS, Scheme, block_graph
from spectralmc.tables.table import Column

LaunchError: TypeAlias = ComputeError | TransferError
Floats: TypeAlias = NDArray[np.float64]

_CPU_LAUNCH = (1 << 12, 256)
_GPU_LAUNCH = (1 << 19, 8192)
"""The most blocks times dimensions, and the most blocks: a cache's worth, or enough for a GPU."""


@final
@frozen(kw_only=True)
class Draw:
    """The same paths for every contract: so many blocks of each of these sequences."""

    sequences: range
    blocks: int
    """An even number. The later half is shifted."""
    blur: float = 0.0


@final
@frozen(eq=False)
class Launcher:
    scheme: Scheme
    graph: Graph
    size: int
    seed: Resident

    @staticmethod
    @program
    def of(scheme: Scheme, seed: int) -> Steps[Launcher, TransferError]:
        placed = yield from Place({"seed": Array.of(seed, DType.U64)})
        room, most = _GPU_LAUNCH if isinstance(placed.placement, Gpu) else _CPU_LAUNCH
        size = min(max(room >> scheme.layout.dimensions.bit_length() - 1, 4), most)
        return Launcher(scheme, block_graph(scheme, size), size, placed)

    @program
    def sums(
        self,
        output: str,
        columns: Mapping[str, Column],
        shifts: Floats,
        draw: Draw,
        shares: tuple[float, float] | None = None,
    ) -> Steps[tuple[Floats, Floats], LaunchError]:
        """The output as [contracts, sequences, sums], and each contract's `terms`.

        `shares` are those of the whole simulation that are done before this, and after it.
        """
        count, sequences = len(shifts), len(draw.sequences)
        width = 3 if output == "sums" else 2 + self.scheme.shifted
        totals, terms = np.zeros((width, count * sequences)), np.empty((count, 3))
        every = count * sequences * draw.blocks
        for start in range(0, every, self.size):
            used = min(self.size, every - start)
            # A short launch is filled with copies of its last block.
            numbers = np.minimum(np.arange(start, start + self.size), every - 1)
            slot, block = np.divmod(numbers, draw.blocks)
            row, sequence = np.divmod(slot, sequences)
            inputs: dict[str, NDArray[Any]] = {
                **{f"column/{name}": column[row] for name, column in columns.items()},
                "sequence": (sequence + draw.sequences.start).astype(np.uint32),
                "first": (block * BLOCK_POINTS).astype(np.uint32),
                "shift": shifts[row].astype(np.float32),
                "moved": (2 * block >= draw.blocks).astype(np.float32),
                "blur": np.full(self.size, draw.blur),
            }
            placed = yield from Place(
                {name: Array.of(each.reshape(self.size, -1)) for name, each in inputs.items()}
            )
            results = yield from Infer(self.graph, (self.seed, placed))
            fetched = yield from Fetch(results, (output, "terms"))
            terms[row] = fetched["terms"].data
            for total, sums in zip(totals, fetched[output].data[:used].T, strict=True):
                np.add.at(total, slot[:used], sums)  # one by one, wherever a launch ends
            if shares:
                done = shares[0] + (shares[1] - shares[0]) * (start + used) / every
                precision = " in binary64" * (self.scheme.dtype is DType.F64)
                yield from ReportProgress(f"simulating {self.scheme.model.name}{precision}", done)
        return totals.T.reshape(count, sequences, width), terms
