"""The reference evaluator as a device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import final

from effects.devices import Pageable
from effects.errors import OutOfMemory
from effects.graph import Graph
from interpreters.reference.evaluator import evaluate
from interpreters.refusal import Refusal
from interpreters.runtime.engine import Launch, Location
from interpreters.runtime.memory import Block, HostMemory, array_over


@final
class ReferenceEngine:
    def __init__(self) -> None:
        self.memory = HostMemory()

    def prepare(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> Launch:
        def launch(blocks: Sequence[Block]) -> None:
            arrays = {
                name: array_over(blocks[at.block].data[at.offset :], graph.input_types[name])
                for name, at in inputs.items()
            }
            try:
                results = evaluate(graph, arrays)
            except MemoryError as error:
                largest = max(equation.type.size_bytes for equation in graph.expanded().equations)
                raise Refusal(OutOfMemory(Pageable(), largest)) from error
            for name, at in outputs.items():
                data = results[name].bytes_view()
                blocks[at.block].data[at.offset : at.offset + data.size] = data

        return launch

    def finish(self) -> None:
        """Launches are synchronous."""
