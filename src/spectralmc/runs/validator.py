"""Validating the weights where they are, on the device, and keeping a copy of the best."""

from __future__ import annotations

import json
from typing import TypeAlias, final

import numpy as np
from attrs import evolve
from returns.result import Failure

from effects.arrays import Array
from effects.compute import ComputeError, Fetch, Infer, Place, Resident, TransferError
from effects.data import Load, LoadError, Source
from effects.errors import InvalidInput
from effects.graph import DType, Graph, ops
from effects.program import Steps, attempt, fail, program, require
from effects.workers import Share, Team, WorkerLost
from spectralmc.runs.metrics import copied
from spectralmc.runs.recipe import Recipe, reported_fault
from spectralmc.runs.snapshot import WEIGHTS, Snapshot, batch_mark, named
from spectralmc.runs.validation_rules import (
    BEST,
    CHOICES,
    FOR_VALIDATION,
    MARKS,
    SUMS,
    Rules,
    Standing,
)

DRAW = "draw"
"""The uint64 input that takes the place of `step` in a validation batch's random numbers."""

_FIRST_DRAW = (1 << 64) - 2
"""They count down, so that they meet neither a training step nor the initial weights."""

_Sums: TypeAlias = list[list[list[float]]]
"""The output `SUMS` of each of some batches."""

_BatchError: TypeAlias = LoadError | TransferError | ComputeError
ValidationError: TypeAlias = _BatchError | WorkerLost


@final
class Validator:
    """Each batch is computed whole by one worker, so neither shards nor workers change a result."""

    def __init__(self, rules: Rules, start: Snapshot, data: Source, team: Team) -> None:
        self.every = rules.every
        self.results = copied(start.validations)
        self.standing = Standing(rules, start.validations)
        self._rules = rules
        self._data = data
        self._team = team
        self._recipes = [recipe for recipe in start.recipes if recipe.validates]
        self._constants: dict[Recipe, tuple[Resident, ...]] = {}
        self._on_host = dict(named(start.state, FOR_VALIDATION))
        self._newer_best: Resident | None = None
        self._marks: list[int] = start.state[MARKS].data.tolist()
        self._choices: list[int] = start.state[CHOICES].data.tolist()
        self._means = _means(len(self._marks), len(rules.names))
        self._copy = Graph.of(
            {
                BEST + name: ops.placeholder(name, array.dtype, array.type.shape)
                for name, array in named(start.state, WEIGHTS).items()
            }
        )

    @program
    def validate(self, step: int, state: Resident) -> Steps[None, ValidationError]:
        """`state` is what `step` has left."""
        placed = yield from Place({SUMS: Array.of((yield from self._all_sums(state)), DType.F64)})
        found = yield from Fetch((yield from Infer(self._means, (placed,))))
        # A dry run's zeros are no results: they would seem to stop improving, and end its plan.
        if found["computed"].data:
            for name, mean in zip(self._rules.names, found["means"].data.tolist(), strict=True):
                self.results.setdefault(name, {})[step] = mean
            self.standing.note(step, self.results[self._rules.monitor][step])
        if self.standing.best == step or not found["computed"].data:
            self._newer_best = None  # so that the device never holds two copies
            self._newer_best = yield from Infer(self._copy, (state,))

    @program
    def added_to(self, reached: Snapshot) -> Steps[Snapshot, TransferError]:
        if self._newer_best is not None:
            self._on_host.update((yield from Fetch(self._newer_best)))
            self._newer_best = None
        state = {**reached.state, **self._on_host}
        return evolve(reached, state=state, validations=copied(self.results))

    @program
    def _all_sums(self, state: Resident) -> Steps[_Sums, ValidationError]:
        count, rank, size = len(self._marks), self._team.rank, self._team.size
        own = self._sums(range(count * rank // size, count * (rank + 1) // size), state)
        if size == 1:
            return (yield from own)
        outcome = yield from attempt(own)
        told = str(outcome.failure()) if isinstance(outcome, Failure) else outcome.unwrap()
        shared = yield from Share(json.dumps(told).encode())
        yield from require(outcome)
        sums = []
        for other, heard in enumerate(map(json.loads, shared)):
            if isinstance(heard, str):
                yield from fail(InvalidInput(f"worker {other}", heard))
            sums += heard
        return sums

    @program
    def _sums(self, numbers: range, state: Resident) -> Steps[_Sums, _BatchError]:
        launched = []
        for number in numbers:
            batch, recipe = (yield from Load(self._data, number)), self._recipe(number)
            if batch_mark(batch.digest) != self._marks[number]:
                reason = "it is not what it was when the run began, so results cannot be compared"
                yield from fail(InvalidInput(f"validation batch {number}", reason))
            if recipe not in self._constants:
                constants = [(yield from Place(recipe.constants))] if recipe.constants else []
                self._constants[recipe] = tuple(constants)
            draw = Array.of(np.uint64(_FIRST_DRAW - number))
            inputs = (state, (yield from Place({**batch.arrays, DRAW: draw})))
            launched.append((yield from Infer(recipe.graph, inputs + self._constants[recipe])))
        # Only now, so that a GPU does not wait for the host between batches.
        sums = []
        for number, outputs in zip(numbers, launched, strict=True):
            found = yield from Fetch(outputs)
            if code := int(found["fault"].data):
                where = f"validation batch {number}"
                yield from fail(reported_fault(where, code, self._recipe(number).faults))
            sums.append(found[SUMS].data.tolist())
        return sums

    def _recipe(self, number: int) -> Recipe:
        return self._recipes[self._choices[number]]


def _means(batches: int, names: int) -> Graph:
    sums = ops.placeholder(SUMS, DType.F64, (batches, 2, names))
    weighted, weights = ops.unstack(ops.reduce_sum(sums, 0), 0)
    return Graph.of({"means": weighted / weights, "computed": ops.constant(1, DType.I32)})
