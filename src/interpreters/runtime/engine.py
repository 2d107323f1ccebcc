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


@final
@frozen(eq=False)
class Loaded:
    """A compiled plan. Both ways to run it take the addresses of its memories."""

    run: Callable[[tuple[int, ...]], None]
    timed: Callable[[tuple[int, ...], Sequence[str]], Sequence[float]]
    """Runs it call by call, each under its label for NVTX, and gives the seconds of each."""
    kernels: Sequence[tuple[str, str]]
    """The name and variant of each call."""
    code: object
    """The kernels stay loaded for as long as this lives."""


class Engine(Protocol):
    @property
    def memory(self) -> Memory: ...

    def prepare(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> Launch:
        """An output may lie exactly where the input of the same name does. May raise `Refusal`."""

    def finish(self) -> None:
        """Wait for all that has been launched."""
