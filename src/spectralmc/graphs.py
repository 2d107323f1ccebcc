"""The smallest program: one graph, host arrays in and out."""

from __future__ import annotations

from effects.arrays import Arrays
from effects.compute import ComputeError, Fetch, Infer, Place, TransferError
from effects.graph import Graph
from effects.program import Steps, program


@program
def evaluate(graph: Graph, inputs: Arrays) -> Steps[Arrays, TransferError | ComputeError]:
    placed = yield from Place(inputs)
    outputs = yield from Infer(graph, (placed,))
    return (yield from Fetch(outputs))
