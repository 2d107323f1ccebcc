"""The training loop: steps in order, and a look at the recent losses every so often."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar, final

from attrs import frozen

from effects.compute import ComputeError, Fetch, Resident, TrainStep, TransferError
from effects.errors import InvalidInput
from effects.graph import Graph
from effects.program import Action, Steps, fail, program
from spectralmc.training.step import RING, RINGS

E = TypeVar("E")


@final
@frozen(eq=False)
class Work:
    """One step: a graph from `training_step`, and what it reads beside the state."""

    graph: Graph
    inputs: tuple[Resident, ...] = ()
    faults: Sequence[InvalidInput] = ()


@program
def advance(
    state: Resident, steps: range, work_at: Callable[[int], Action[Work, E]]
) -> Steps[tuple[Resident, list[float]], E | ComputeError | TransferError]:
    """Take `steps`, the first of which must be the state's own. Gives the state and the losses."""
    losses: list[float] = []
    for start in range(0, len(steps), RING):
        stretch = steps[start : start + RING]
        faults = []
        for step in stretch:
            work = yield from work_at(step)
            state = yield from TrainStep(work.graph, state, work.inputs)
            faults.append(work.faults)
        recent = yield from Fetch(state, RINGS)
        recent_losses, recent_faults = (recent[ring].data for ring in RINGS)
        for step, possible in zip(stretch, faults, strict=True):
            if possible and recent_faults[step % RING] >= 0:
                fault = possible[recent_faults[step % RING]]
                yield from fail(InvalidInput(f"step {step}, {fault.subject}", fault.reason))
            losses.append(float(recent_losses[step % RING]))
    return state, losses
