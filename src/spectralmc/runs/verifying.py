"""`verify`: check a run folder's files, and take its steps again from its stored graph."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import PurePath
from typing import TypeAlias, final

from attrs import evolve, frozen
from returns.result import Failure, Success

from effects.arrays import digest
from effects.data import Load, LoadError, Preview, Source
from effects.errors import InvalidInput
from effects.process import ReportLosses
from effects.program import Steps, attempt, fail, program
from effects.workers import Team, WorkerLost
from spectralmc.runs.checkpoint import RECORD, Checkpoint, Record
from spectralmc.runs.encoding import Damaged, sealed
from spectralmc.runs.feeding import Feeder, FeedError
from spectralmc.runs.folder import (
    METRICS,
    RECEIPT,
    ReadError,
    checkpoint_path,
    kept_steps,
    read_bytes,
    read_checkpoint,
)
from spectralmc.runs.loop import NotFinite
from spectralmc.runs.metrics import first_differing, metrics_lines
from spectralmc.runs.snapshot import Link, Snapshot, batch_mark, differing_tensors, first_difference
from spectralmc.runs.stepper import Stepper
from spectralmc.runs.validation_rules import MARKS, SETTING, Standing, best_weights, rules_in
from spectralmc.runs.validator import Validator

VerifyError: TypeAlias = ReadError | FeedError | WorkerLost


@final
@frozen(kw_only=True)
class Verification:
    checkpoints: tuple[int, ...] = ()
    """The steps of the sound ones."""
    damage: tuple[Damaged, ...] = ()
    """If there is any, nothing is replayed."""
    replayed: range = range(0)
    difference: str | None = None
    """The first thing that the replay did not reproduce."""
    digest: str | None = None
    """Of the weights in the last checkpoint that was asked about."""
    receipt: str | None = None
    """The head of the chain there."""
    best: str | None = None
    """The digest of the best weights there, if validation has found any."""
    contract: str | None = None
    """That of the stored graphs, and so of a replay, whichever is in force."""

    @property
    def ok(self) -> bool:
        return not self.damage and self.difference is None


@program
def verify(
    folder: str | PathLike[str],
    batches: Source | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    replay: bool = True,
    validation: Source | None = None,
) -> Steps[Verification, VerifyError]:
    """Check every file, and replay from the checkpoint at `start` to that at `stop`.

    By default those are the first and the last. A run of `fit` needs its `batches`, and no model.
    If it was validated, it needs the batches of that too, as `validation`.
    """
    path = PurePath(folder)
    records, damage = yield from _audited(path)
    result = Verification(checkpoints=tuple(records), damage=tuple(damage))
    if damage:
        return result
    start, stop = min(records) if start is None else start, max(records) if stop is None else stop
    if start not in records or stop not in records or start > stop:
        reason = f"it must lead from one kept checkpoint to a later one, among {list(records)}"
        yield from fail(InvalidInput(f"the stretch from {start} to {stop}", reason))
    last = records[stop]
    result = evolve(
        result,
        digest=last.chain[-1].weights,
        receipt=last.receipt()["digest"],
        best=(yield from _best_digest(path, last)),
        contract=last.identity.contract,
    )
    if not replay:
        return result
    if last.identity.reads_data != (batches is not None):
        needs = "needs its data: call spectralmc.verify(folder, batches), or check only the files"
        reason = f"a replay of this run {needs if batches is None else 'takes no batches'}"
        yield from fail(InvalidInput(str(path), reason))
    if (SETTING in last.identity.configuration) != (validation is not None):
        needs = "needs its validation batches: call spectralmc.verify(..., validation=batches)"
        reason = f"a replay of this run {needs if validation is None else 'takes no validation'}"
        yield from fail(InvalidInput(str(path), reason))
    for source in batches, validation:
        if source is not None:
            yield from Preview(source)
    links = {each.step: each for each in (*last.chain, *(r.chain[-1] for r in records.values()))}
    ends = (yield from read_checkpoint(path, start)), (yield from read_checkpoint(path, stop))
    difference = None if validation is None else (yield from _other_data(ends[0], validation))
    difference = difference or (yield from _replayed(*ends, links, batches, validation or ()))
    return evolve(result, replayed=range(start, stop), difference=difference)


@program
def _best_digest(folder: PurePath, record: Record) -> Steps[str | None, ReadError]:
    rules = rules_in(record.identity.configuration)
    if rules is None:
        return None
    reached = (yield from read_checkpoint(folder, record.step)).snapshot
    found = Standing(rules, reached.validations).best is not None
    return digest(best_weights(reached.state)) if found else None


@program
def _audited(folder: PurePath) -> Steps[tuple[dict[int, Record], list[Damaged]], ReadError]:
    """The records of the sound checkpoints, and all that is wrong."""
    records: dict[int, Record] = {}
    damage, newest = [], None
    listed = yield from attempt(kept_steps(folder))
    if isinstance(listed, Failure):
        error = listed.failure()
        return {}, [error if isinstance(error, Damaged) else (yield from fail(error))]
    for step in listed.unwrap():
        read = yield from attempt(read_checkpoint(folder, step))
        if isinstance(read, Failure):
            error = read.failure()
            damage.append(error if isinstance(error, Damaged) else (yield from fail(error)))
        elif newest and not _follows(read.unwrap(), newest):
            sign = f"it does not go on from the checkpoint of step {newest.record.step}"
            damage.append(Damaged(str(checkpoint_path(folder, step) / RECORD), sign))
        else:
            newest = read.unwrap()
            records[step] = newest.record
    if listed.unwrap()[0]:
        damage.append(Damaged(str(checkpoint_path(folder, 0)), "it is missing"))
    if newest is None or damage:
        return records, damage

    receipt = yield from attempt(read_bytes(folder / RECEIPT))
    metrics = yield from attempt(read_bytes(folder / METRICS))
    damage += [each.failure() for each in (receipt, metrics) if isinstance(each, Failure)]
    # A kill can leave the receipt one checkpoint behind, and the metrics ahead.
    receipts = [sealed(record.receipt()) for record in list(records.values())[-2:]]
    if isinstance(receipt, Success) and receipt.unwrap() not in receipts:
        damage.append(Damaged(str(folder / RECEIPT), "it is not that of the newest checkpoint"))
    lines = metrics_lines(0, newest.snapshot.losses.tolist(), newest.snapshot.reported)
    if isinstance(metrics, Success) and not metrics.unwrap().startswith(lines):
        damage.append(Damaged(str(folder / METRICS), "it does not hold the checkpoints' losses"))
    return records, damage


def _follows(later: Checkpoint, earlier: Checkpoint) -> bool:
    settled = earlier.record.chain[:-1] or earlier.record.chain
    in_chain = [link for link in later.record.chain if link.step == earlier.record.step]
    return (
        later.record.identity == earlier.record.identity
        and later.record.chain[: len(settled)] == settled
        and in_chain in ([], [earlier.record.chain[-1]])
        and first_difference(later.snapshot.losses, earlier.snapshot.losses) is None
        and first_differing(later.snapshot.reported, earlier.snapshot.reported) is None
    )


@program
def _other_data(first: Checkpoint, validation: Source) -> Steps[str | None, LoadError]:
    marks = first.snapshot.state[MARKS].data.tolist()
    if len(validation) != len(marks):
        return f"there are {len(validation)} validation batches, and there were {len(marks)}"
    for number, mark in enumerate(marks):
        if batch_mark((yield from Load(validation, number)).digest) != mark:
            return f"validation batch {number} differs"
    return None


@program
def _replayed(
    first: Checkpoint,
    last: Checkpoint,
    links: Mapping[int, Link],
    batches: Source | None,
    validation: Source,
) -> Steps[str | None, VerifyError]:
    wanted, start = last.snapshot, evolve(first.snapshot, recipes=last.snapshot.recipes)
    feeder = Feeder(start, batches, wanted.choices.tolist(), Team())
    rules = rules_in(first.record.identity.configuration)
    validator = Validator(rules, start, validation, Team()) if rules else None
    stepper = yield from Stepper.placed(start, feeder, validator)
    yield from ReportLosses(start.step, (), None)
    for due in sorted(step for step in links if start.step < step <= wanted.step):
        while (done := len(stepper.losses)) < due:
            if stepper.stopped_early:
                parting = _parting((yield from stepper.snapshot()), wanted)
                return parting or f"patience runs out after {done} steps, and the run went on"
            outcome = yield from attempt(stepper.advance(due, feeder.work_at))
            if isinstance(outcome, Failure):
                error = outcome.failure()
                if not isinstance(error, NotFinite):
                    return (yield from fail(error))
                return _parting(error.last_good, wanted) or str(error)
            yield from ReportLosses(done, stepper.losses[done:], None)
        reached = yield from stepper.snapshot()
        if parting := _parting(reached, wanted):
            return parting
        found, promised = Link.of(reached), links[due]
        if names := differing_tensors(found.marks(start.state), promised.marks(start.state)):
            return f"after {due} steps, {names[0]} differs"
        if evolve(found, graph=promised.graph) != promised:
            return f"after {due} steps, the digests differ from the chain's"
    return None


def _parting(reached: Snapshot, wanted: Snapshot) -> str | None:
    batch = first_difference(reached.batches, wanted.batches)
    loss = first_difference(reached.losses, wanted.losses)
    if batch is not None and (loss is None or batch <= loss):
        return f"the batch of step {batch} differs"
    if loss is not None:
        return f"the loss of step {loss} is {reached.losses[loss]}, and was {wanted.losses[loss]}"
    if differing := first_differing(reached.reported, wanted.reported):
        step, name = differing
        now, then = (each.reported[name][step] for each in (reached, wanted))
        return f"the {name} of step {step} is {now}, and was {then}"
    for name, values in wanted.reported.items():
        replayed = reached.reported.get(name, {})
        if extra := [step for step in values if step < reached.step and step not in replayed]:
            return f"step {extra[0]} gives no {name}, and had one"
    return None
