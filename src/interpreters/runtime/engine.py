"""What each device supplies to the shared interpreter: memory, and a way to run a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias, final

from attrs import frozen

from effects.graph import Graph
from interpreters.refusal import Refusal
from interpreters.runtime.memory import Block, Memory


@final
@frozen
class Location:
    """An offset in one of the blocks that a launch is given."""

    block: int
    offset: int


Launch: TypeAlias = Callable[[Sequence[Block]], None]
"""It may raise `Refusal` before it has written anything, and `Abandoned` afterwards."""


@final
class Abandoned(Refusal):
    """A launch has failed with some of its kernels run."""


class Engine(Protocol):
    @property
    def memory(self) -> Memory: ...

    def prepare(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> Launch:
        """An output may lie exactly where the input of the same name does. May raise `Refusal`."""

    def finish(self) -> None:
        """Wait for all that has been launched."""
