"""Finding the checkpoint to go on from, and making sure that it is of this run."""

from __future__ import annotations

from collections.abc import Mapping

from returns.result import Failure

from effects.arrays import digest
from effects.data import Load, Loader, LoadError, Source
from effects.errors import InvalidInput
from effects.process import Warn
from effects.program import Steps, attempt, fail, program, require
from effects.workers import Join, Share, WorkerLost
from spectralmc.runs.checkpoint import Checkpoint, Identity, checkpoint_files, checkpoint_from
from spectralmc.runs.checkpointer import Checkpoints, Keeper, changes
from spectralmc.runs.encoding import bytes_array, tensor_bytes, tensors_in
from spectralmc.runs.folder import ReadError
from spectralmc.runs.snapshot import WEIGHTS, Snapshot, batch_mark, differing_tensors, named

_BATCHES_LOOKED_AT = 16
"""Of those already taken, unless they are in a list: loading them all could take hours."""

_BYTES_LOOKED_AT = 256 << 20


@program
def resumed(
    identity: Identity,
    start: Snapshot,
    stop: int,
    data: Source | None,
    options: Checkpoints,
    keeper: Keeper | None,
) -> Steps[Checkpoint | None, ReadError | LoadError | WorkerLost]:
    """The worker with the keeper reads the folder, and tells the others what came of it."""
    if keeper is None:
        refusal = (yield from Share(b""))[0]
        if refusal:
            yield from fail(InvalidInput("worker 0", refusal.decode()))
        packed = (yield from Share(b""))[0]
        if not packed:
            return None
        files = {name: array.data.tobytes() for name, array in tensors_in(packed).items()}
        return (yield from require(checkpoint_from(options.folder, files)))

    @program
    def checked() -> Steps[Checkpoint | None, ReadError | LoadError]:
        found = yield from keeper.open()
        if found is not None:
            changed = changes(found.record.identity, identity) or _model_changes(found, start)
            if not changed and found.snapshot.step > stop:
                changed = [f"it has taken {found.snapshot.step} steps, and is to end at {stop}"]
            if not changed and data is not None:
                changed = yield from _data_changes(found.snapshot, data)
            if changed:
                reason = f"cannot resume a changed run: {'; '.join(changed)}"
                yield from fail(InvalidInput(str(options.folder), reason))
            if digest(named(start.state, WEIGHTS)) != found.record.chain[0].weights:
                yield from Warn(
                    f"{options.folder} began from other weights, and goes on from its own"
                )
        return found

    outcome = yield from attempt(checked())
    team = yield from Join()
    if team.size > 1:
        failed = isinstance(outcome, Failure)
        yield from Share(str(outcome.failure()).encode(errors="replace") if failed else b"")
    found = yield from require(outcome)
    if team.size > 1:
        sent = (
            {n: bytes_array(each) for n, each in checkpoint_files(found).items()} if found else {}
        )
        yield from Share(tensor_bytes(sent) if sent else b"")
    return found


def _model_changes(found: Checkpoint, start: Snapshot) -> list[str]:
    then, now = ({n: a.type for n, a in each.state.items()} for each in (found.snapshot, start))
    if names := differing_tensors(then, now):
        name = names[0]
        return [f"{name} was {then.get(name, 'absent')} and is {now.get(name, 'absent')}"]
    if start.recipes[0].key != found.snapshot.recipes[0].key:
        return ["the graph differs: the model's code, the loss or the shape of the first batch"]
    return []


@program
def _data_changes(reached: Snapshot, data: Source) -> Steps[list[str], LoadError]:
    step = yield from first_other_batch(reached, data)
    return [] if step is None else [f"the batch of step {step} differs"]


@program
def first_other_batch(
    reached: Snapshot, data: Source, *, thorough: bool = False
) -> Steps[int | None, LoadError]:
    """A step that `reached` took on another batch than the one in `data`, if one is found.

    Beside a few spread over the run, it looks at the first epoch if told to or if that is cheap.
    """
    taken = range(reached.step)
    stride = 1 if isinstance(data, list | tuple) else reached.step // _BATCHES_LOOKED_AT + 1
    spread = {*taken[::stride], *taken[-1:]}
    epoch = taken[: data.steps_per_epoch] if isinstance(data, Loader) else taken
    room = _BYTES_LOOKED_AT if thorough or _holds_arrays(data) else 0
    for step in sorted(spread.union(epoch if room else ())):
        if step in spread or room > 0:
            batch = yield from Load(data, step)
            if batch_mark(batch.digest) != int(reached.batches[step]):
                return step
            room -= sum(array.data.nbytes for array in batch.arrays.values())
    return None


def _holds_arrays(data: Source) -> bool:
    if not isinstance(data, Loader):
        return False
    return isinstance(getattr(data.dataset, "tensors", data.dataset), tuple | Mapping)
