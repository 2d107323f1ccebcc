"""A run on the device: its steps and its validations, for training and for a replay alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias, final

from attrs import evolve
from returns.result import Failure

from effects.arrays import Arrays
from effects.compute import Fetch, Place, Resident
from effects.program import Action, Steps, attempt, fail, program
from effects.workers import WorkerLost
from spectralmc.runs.feeding import Feeder, FeedError
from spectralmc.runs.loop import Log, NotFinite, StepError, Work, advance
from spectralmc.runs.metrics import Metrics, copied
from spectralmc.runs.recipe import Recipe
from spectralmc.runs.snapshot import Snapshot
from spectralmc.runs.step import RING, empty_rings, without_rings
from spectralmc.runs.validation_rules import FOR_VALIDATION
from spectralmc.runs.validator import Validator

WorkSource: TypeAlias = Callable[[int], Action[Work | None, FeedError | WorkerLost]]


@final
class Stepper:
    def __init__(
        self, start: Snapshot, state: Resident, feeder: Feeder, validator: Validator | None
    ) -> None:
        self.feeder = feeder
        self.losses: list[float] = start.losses.tolist()
        self._log = Log(self.losses, copied(start.metrics))
        self._state = state
        self._validator = validator

    @staticmethod
    def placed(
        start: Snapshot, feeder: Feeder, validator: Validator | None, others: Iterable[Recipe] = ()
    ) -> Action[Stepper, FeedError]:
        """`others` are the recipes that the feeder may use beside those of `start`."""
        metrics = sorted({name for recipe in (*start.recipes, *others) for name in recipe.metrics})
        trained = {n: array for n, array in start.state.items() if not n.startswith(FOR_VALIDATION)}
        placing = Place({**trained, **empty_rings(metrics)})
        return placing.map(lambda state: Stepper(start, state, feeder, validator))

    @property
    def reported(self) -> Metrics:
        return self._log.metrics | (self._validator.results if self._validator else {})

    @property
    def stopped_early(self) -> bool:
        return self._validator is not None and self._validator.standing.stopped

    @program
    def advance(
        self, stop: int, work_at: WorkSource
    ) -> Steps[None, FeedError | WorkerLost | NotFinite[Snapshot]]:
        """Go towards `stop`, by one ring at the most, and no further than the next validation."""
        steps, validator = range(len(self.losses), stop)[:RING], self._validator
        if validator:
            steps = steps[: validator.every - steps.start % validator.every]
        outcome = yield from attempt(advance(self._state, steps, work_at, self._log))
        if not isinstance(outcome, Failure):
            self._state, taken = outcome.unwrap(), len(self.losses)
            if validator and taken > steps.start and not taken % validator.every:
                yield from validator.validate(taken - 1, self._state)
            return
        error: FeedError | StepError = outcome.failure()
        if isinstance(error, NotFinite):
            last_good = yield from self._holding(error.last_good)
            yield from fail(NotFinite(error.step, error.loss, last_good))
        else:
            yield from fail(error)

    @program
    def snapshot(self) -> Steps[Snapshot, FeedError]:
        return (yield from self._holding((yield from Fetch(self._state))))

    @program
    def _holding(self, state: Arrays) -> Steps[Snapshot, FeedError]:
        reached = self.feeder.snapshot(without_rings(state), self.losses)
        reached = evolve(reached, metrics=copied(self._log.metrics))
        return (yield from self._validator.added_to(reached)) if self._validator else reached
