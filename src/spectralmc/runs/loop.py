"""The training loop: steps in order, and a look at the recent losses every so often."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeAlias, TypeVar, final

from attrs import field, frozen
from returns.result import Failure

from effects.arrays import Arrays
from effects.compute import ComputeError, Fetch, Resident, TrainStep
from effects.errors import Error, InvalidInput
from effects.graph import Graph
from effects.program import Action, Steps, attempt, fail, program
from effects.workers import TeamError, WorkerLost
from spectralmc.runs.step import NOT_FINITE, RING, RINGS

E = TypeVar("E")
T_co = TypeVar("T_co", covariant=True)


@final
@frozen(eq=False)
class Work:
    """One step: a graph from `training_step`, and what it reads beside the state."""

    graph: Graph
    inputs: tuple[Resident, ...] = ()
    faults: Sequence[InvalidInput] = ()
    totals: Callable[[tuple[Resident, ...]], Action[Resident, ComputeError | TeamError]] | None = (
        None
    )
    """For a step in stages: from the inputs and the state, one more input."""


@final
@frozen(eq=False)
class NotFinite(Error, Generic[T_co]):
    """A step's loss or gradient is infinite or NaN. `last_good` is the run just before it."""

    step: int
    loss: float
    last_good: T_co = field(repr=False)

    def __str__(self) -> str:
        cause = (
            "a gradient is not finite" if math.isfinite(self.loss) else f"the loss is {self.loss}"
        )
        remedy = "lower the learning rate, or check that step's inputs"
        return f"training diverged at step {self.step}, where {cause}: {remedy}"


StepError: TypeAlias = ComputeError | TeamError | NotFinite[Arrays]


@program
def advance(
    state: Resident,
    steps: range,
    work_at: Callable[[int], Action[Work | None, E]],
    losses: list[float],
) -> Steps[Resident, E | StepError]:
    """Take a ring of `steps` at most, from the state's own, and add to `losses`. None stops it."""
    faults: dict[int, Sequence[InvalidInput]] = {}
    for step in steps:
        found = yield from attempt(work_at(step))
        if isinstance(found, Failure):
            if faults and not isinstance(found.failure(), WorkerLost):
                yield from _read_rings(state, faults, losses)  # an earlier failure comes first
            return (yield from fail(found.failure()))
        work = found.unwrap()
        if work is None:
            break
        inputs = work.inputs
        if work.totals is not None:
            inputs = (*inputs, (yield from work.totals((*inputs, state))))
        state = yield from TrainStep(work.graph, state, inputs)
        faults[step] = work.faults
    yield from _read_rings(state, faults, losses)
    return state


@program
def _read_rings(
    state: Resident, faults: dict[int, Sequence[InvalidInput]], losses: list[float]
) -> Steps[None, StepError]:
    """Add the losses of the steps in `faults` to `losses`, up to the first that went wrong."""
    recent = yield from Fetch(state, RINGS)
    recent_losses, recent_faults = (recent[ring].data.tolist() for ring in RINGS)
    for step, possible in faults.items():
        loss, code = recent_losses[step % RING], recent_faults[step % RING]
        if code == NOT_FINITE:
            yield from fail(NotFinite(step, loss, (yield from Fetch(state))))
        if code:
            unnamed = InvalidInput("the graph", f"it reports fault {code}, which it does not list")
            fault = dict(enumerate(possible, 1)).get(code, unnamed)
            yield from fail(InvalidInput(f"step {step}, {fault.subject}", fault.reason))
        losses.append(loss)
