"""`diff`: where two runs part, from their folders alone."""

from __future__ import annotations

from os import PathLike
from pathlib import PurePath
from typing import final

from attrs import frozen

from effects.program import Steps, program
from spectralmc.runs.checkpoint import Checkpoint
from spectralmc.runs.checkpointer import changes
from spectralmc.runs.folder import ReadError, kept_steps, read_checkpoint
from spectralmc.runs.metrics import first_differing
from spectralmc.runs.snapshot import WEIGHTS, differing_tensors, first_difference
from spectralmc.runs.validation_rules import FOR_VALIDATION, Rules, Standing, rules_in


@final
@frozen(kw_only=True)
class Comparison:
    steps: tuple[int, int]
    """How many each run has taken. They are compared as far as both go."""
    inputs: tuple[str, ...]
    """How their configurations, graphs, initial weights and data differ."""
    step: int | None
    """The first at which the state, the batch or the loss is known to differ."""
    checkpoint: int | None
    """The first step of which both have the tensors' digests, and where those differ."""
    tensors: tuple[str, ...]
    """The ones that differ there, the model's first."""
    metric: tuple[int, str] | None = None
    """The first step at which a metric that both report differs, and its name."""
    best: tuple[int | None, int | None] = (None, None)
    """How many steps the best weights of each had taken, if it has any."""
    stopped_early: tuple[bool, bool] = (False, False)

    @property
    def tensor(self) -> str | None:
        return self.tensors[0] if self.tensors else None

    @property
    def same(self) -> bool:
        return self.step is None and self.metric is None and not self.inputs


@program
def diff(first: str | PathLike[str], second: str | PathLike[str]) -> Steps[Comparison, ReadError]:
    """Losses and batches are compared at each step, and tensors at each checkpoint ever made."""
    (left, left_marks), (right, right_marks) = (yield from _read(first)), (yield from _read(second))
    inputs = changes(left.record.identity, right.record.identity)
    graphs = (
        [r.digest for r in each.snapshot.recipes if not r.validates] for each in (left, right)
    )
    if any(own != other for own, other in zip(*graphs, strict=False)):
        inputs.append("the graph differs")
    rules = [rules_in(each.record.identity.configuration) for each in (left, right)]
    if (
        rules[0] != rules[1]
    ):  # which `inputs` says, so what is left to tell is whether they train alike
        left_marks, right_marks = _of_training(left_marks), _of_training(right_marks)
    best, stopped_early = zip(*map(_outcome, (left, right), rules), strict=True)
    initial = differing_tensors(left_marks[0], right_marks[0])
    if initial and initial[0].startswith(WEIGHTS):
        inputs.append(f"the initial weights differ, first in {initial[0]}")
    batch = first_difference(left.snapshot.batches, right.snapshot.batches)
    if batch is not None:
        inputs.append(f"the data differ, first in the batch of step {batch}")
    loss = first_difference(left.snapshot.losses, right.snapshot.losses)
    both = sorted(left_marks.keys() & right_marks.keys())
    parted = next((step for step in both if left_marks[step] != right_marks[step]), None)
    tensors = [] if parted is None else differing_tensors(left_marks[parted], right_marks[parted])
    return Comparison(
        steps=(left.snapshot.step, right.snapshot.step),
        inputs=tuple(inputs),
        step=min((step for step in (batch, loss, parted) if step is not None), default=None),
        checkpoint=parted,
        tensors=tuple(tensors),
        metric=first_differing(left.snapshot.reported, right.snapshot.reported),
        best=best,
        stopped_early=stopped_early,
    )


def _of_training(marks: dict[int, dict[str, str]]) -> dict[int, dict[str, str]]:
    return {
        step: {name: mark for name, mark in each.items() if not name.startswith(FOR_VALIDATION)}
        for step, each in marks.items()
    }


def _outcome(run: Checkpoint, rules: Rules | None) -> tuple[int | None, bool]:
    if rules is None:
        return None, False
    standing = Standing(rules, run.snapshot.validations)
    return None if standing.best is None else standing.best + 1, standing.stopped


@program
def _read(
    folder: str | PathLike[str],
) -> Steps[tuple[Checkpoint, dict[int, dict[str, str]]], ReadError]:
    """The newest checkpoint, and the marks of the tensors at each step that has any."""
    marks = {}
    for step in (yield from kept_steps(PurePath(folder))):
        checkpoint = yield from read_checkpoint(PurePath(folder), step)
        for link in checkpoint.record.chain:
            marks[link.step] = link.marks(checkpoint.snapshot.state)
    return checkpoint, marks
