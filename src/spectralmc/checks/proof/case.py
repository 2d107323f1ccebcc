"""What a case is, and the way to pack many checks into one graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, final

import numpy as np

from effects.arrays import Array, Arrays
from effects.graph import Graph, Value, ops
from effects.program import Action, Steps, program
from spectralmc.graphs import evaluate
from spectralmc.training.calling import ModelError

Case: TypeAlias = Action[Arrays, ModelError]
"""A program that gives named arrays. Each array has a committed digest."""


@final
class Given:
    """Collects a graph's inputs. They are data, so no compiler can work the answers out early."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def __call__(self, array: Array) -> Value:
        name = f"input/{len(self.arrays)}"
        self.arrays[name] = array
        return ops.placeholder(name, array.dtype, array.type.shape)


@program
def graph_case(checks: Callable[[Given], Mapping[str, Value]]) -> Steps[Arrays, ModelError]:
    """The case whose outputs are those of one graph."""
    given = Given()
    graph = Graph.of(checks(given))
    return (yield from evaluate(graph, given.arrays))


def stacked(results: Sequence[Arrays]) -> Arrays:
    """Several results of one graph, along a new first axis."""
    return {
        name: Array(first.dtype, np.stack([each[name].data for each in results]))
        for name, first in results[0].items()
    }
