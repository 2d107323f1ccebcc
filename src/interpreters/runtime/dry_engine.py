"""The dry run: the real interpreter over a device that holds and computes nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import final

from effects.arrays import Array
from effects.compute import GpuArray
from effects.devices import Placement
from effects.graph import Graph
from effects.transfers import TransferPlan
from interpreters.runtime.engine import Launch, Location
from interpreters.runtime.memory import Block, Bytes, Layout, Pieces, array_over, pageable_bytes


@final
class _NoMemory:
    def allocate(self, placement: Placement, size_bytes: int) -> Block:
        return Block(placement, 0, None)

    def write(self, plan: TransferPlan, pieces: Pieces, placement: Placement, size: int) -> Block:
        return self.allocate(placement, size)

    def read(self, plan: TransferPlan, block: Block, offset: int, size_bytes: int) -> Bytes:
        return pageable_bytes(size_bytes)

    def copy(self, plan: TransferPlan, block: Block, destination: Placement) -> Block:
        return self.allocate(destination, 0)

    def imported(self, arrays: Mapping[str, GpuArray], layout: Layout, home: Placement) -> Block:
        return self.allocate(home, 0)

    def exported(self, block: Block, layout: Layout) -> Mapping[str, Array | GpuArray]:
        return {n: array_over(pageable_bytes(t.size_bytes), t) for n, t in layout.types.items()}


@final
class DryEngine:
    """Every tensor reads as zeros."""

    memory = _NoMemory()

    def prepare(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> Launch:
        def launch(blocks: Sequence[Block]) -> None:
            """There is nothing to compute on."""

        return launch

    def finish(self) -> None:
        """Nothing was launched."""
