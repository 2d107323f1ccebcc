"""Effects between the workers of one job. Every worker must perform the same ones, in one order.

They only move bytes: the arithmetic of a sum across workers is in graphs.
"""

from __future__ import annotations

from typing import TypeAlias, final

from attrs import field, frozen

from effects.compute import ComputeError, Resident, TransferError
from effects.errors import Error, InvalidInput
from effects.graph import Graph
from effects.program import Effect

DEFAULT_TIMEOUT_SECONDS = 300.0


@final
@frozen
class Team:
    rank: int = 0
    size: int = 1


@final
@frozen
class WorkerLost(Error):
    rank: int
    """Of the worker that was left waiting."""
    timeout_seconds: float
    reason: str

    def __str__(self) -> str:
        return (
            f"worker {self.rank} lost touch with another, which has ended or gave no answer in "
            f"{self.timeout_seconds:g} s ({self.reason}): start the job again, and resume"
        )


TeamError: TypeAlias = WorkerLost | TransferError


@final
@frozen
class Join(Effect[Team, WorkerLost | InvalidInput]):
    """Meet the other workers that were launched with this one. A dry run is alone."""


@final
@frozen
class Share(Effect[tuple[bytes, ...], WorkerLost]):
    """What each worker gave, by rank."""

    data: bytes = field(repr=False)


@final
@frozen(eq=False)
class AllToAll(Effect[Resident, TeamError]):
    """Each tensor has a row for each worker. The answer's row `r` is what worker `r` had for us."""

    tensors: Resident


@final
@frozen(eq=False)
class AllGather(Effect[Resident, TeamError]):
    """Every worker's tensors, stacked by rank."""

    tensors: Resident


@final
@frozen(eq=False)
class Merge(Effect[Resident, ComputeError]):
    """Like `TrainStep` on `tensors`, for a graph that reads those of `other` as `other/NAME`."""

    graph: Graph
    tensors: Resident
    other: Resident


WorkerEffect: TypeAlias = Join | Share | AllToAll | AllGather
