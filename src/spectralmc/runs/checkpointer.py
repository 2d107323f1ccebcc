"""Writing a run folder, and finding in it the place to go on from. Only one worker does this."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import PurePath
from typing import Any, final

from attrs import evolve, field, frozen
from attrs.validators import ge, instance_of, optional
from returns.result import Success

from effects.errors import InvalidInput, StorageFailed
from effects.process import Warn
from effects.program import Steps, attempt, fail, program
from effects.storage import (
    LOCK_FILE,
    AppendFile,
    DiscardFolder,
    ListFolder,
    LockFolder,
    WriteFile,
    WriteFolder,
)
from spectralmc.runs.checkpoint import Checkpoint, Identity, Record, checkpoint_files
from spectralmc.runs.encoding import Damaged, sealed
from spectralmc.runs.folder import (
    METRICS,
    RECEIPT,
    ReadError,
    checkpoint_path,
    checkpoint_steps,
    read_checkpoint,
)
from spectralmc.runs.metrics import Metrics, metrics_lines
from spectralmc.runs.snapshot import Link, Snapshot
from spectralmc.runs.validation_rules import SETTING

DEFAULT_INTERVAL = 5000
DEFAULT_KEPT: int | None = 3

_positive: list[Any] = [instance_of(int), ge(1)]


def _path(given: str | PathLike[str]) -> PurePath:
    return PurePath(given)


@final
@frozen
class Checkpoints:
    """Where a run keeps its checkpoints, metrics and receipt. None of this changes its weights."""

    folder: PurePath = field(converter=_path)
    every: int = field(default=DEFAULT_INTERVAL, kw_only=True, validator=_positive)
    """In steps. There is also one at the start, at the end, and on SIGINT or SIGTERM."""
    keep: int | None = field(default=DEFAULT_KEPT, kw_only=True, validator=optional(_positive))
    """How many of the newest stay, beside that of step 0. None keeps all."""
    resume: bool = field(default=False, kw_only=True)
    """Go on from the newest good one, if any. Otherwise the folder must be new or empty."""


def changes(then: Identity, now: Identity) -> list[str]:
    if then.workload != now.workload:
        return [f"the workload was {then.workload} and is {now.workload}"]
    if then.contract != now.contract:
        others = changes(evolve(then, contract=now.contract), now)
        return [f"the contract was {then.contract} and is {now.contract}", *others]
    if (SETTING in then.configuration) != (SETTING in now.configuration):
        change = (
            "present and is absent" if SETTING in then.configuration else "absent and is present"
        )
        return [f"validation was {change}", *changes(*map(_unvalidated, (then, now)))]
    old, new = (dict(_flattened("", each.configuration)) for each in (then, now))
    return [
        f"{key} was {old.get(key, 'absent')} and is {new.get(key, 'absent')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def _unvalidated(identity: Identity) -> Identity:
    settings = {key: value for key, value in identity.configuration.items() if key != SETTING}
    return evolve(identity, configuration=settings)


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}".lstrip("."), inner)
    else:
        yield key, repr(value)


@final
class Keeper:
    def __init__(self, options: Checkpoints, identity: Identity) -> None:
        self._options = options
        self._folder = options.folder
        self._record = Record(identity=identity, chain=(), sessions=())
        self._kept: list[int] = []
        self._damaged: list[int] = []

    @program
    def open(self) -> Steps[Checkpoint | None, ReadError]:
        """Take the lock, and give the checkpoint to go on from. Nothing else is changed yet."""
        folder, resume = self._folder, self._options.resume
        entries = yield from ListFolder(folder)
        if entries and LOCK_FILE not in entries and not (yield from checkpoint_steps(folder)):
            reason = "this exists already, and is not a run folder; choose a new or empty one"
            yield from fail(StorageFailed(str(folder), reason))
        yield from LockFolder(folder)
        self._kept = yield from checkpoint_steps(folder)
        if self._kept and not resume:
            reason = "this exists already, and holds a run; resume it, or choose a new folder"
            yield from fail(StorageFailed(str(folder), reason))
        while self._kept:
            read = yield from attempt(read_checkpoint(folder, self._kept[-1]))
            if isinstance(read, Success):
                return read.unwrap()
            if not isinstance(read.failure(), Damaged):
                return (yield from fail(read.failure()))
            yield from Warn(f"{read.failure()}; that checkpoint is passed over")
            self._damaged.append(self._kept.pop())
        return None

    @program
    def begin(
        self, resumed: Checkpoint | None, start: Snapshot, session: Mapping[str, str]
    ) -> Steps[None, StorageFailed | InvalidInput]:
        """Bring the folder to `start`."""
        for step in self._damaged:
            path, taken = checkpoint_path(self._folder, step), (yield from ListFolder(self._folder))
            names = (f"damaged-{number}-{path.name}" for number in itertools.count(1))
            yield from DiscardFolder(path, next(name for name in names if name not in taken))
        earlier = resumed.record if resumed else self._record
        sessions = (*earlier.sessions, {**session, "from_step": str(start.step)})
        self._record = Record(identity=earlier.identity, chain=earlier.chain, sessions=sessions)
        lines = metrics_lines(0, start.losses.tolist(), start.reported)
        yield from WriteFile(self._folder / METRICS, lines)
        yield from self._conclude(earlier) if resumed else self.save(start, Link.of(start))

    def note(self, first_step: int, losses: Sequence[float], metrics: Metrics) -> AppendFile:
        lines = metrics_lines(first_step, losses, metrics)
        return AppendFile(self._folder / METRICS, lines, durably=False)

    @program
    def save(self, snapshot: Snapshot, link: Link) -> Steps[None, StorageFailed]:
        if snapshot.step in self._kept:
            return
        chain = self._record.chain
        # A stop between two intervals leaves no trace, so the receipt is that of an unbroken run.
        if chain and chain[-1].step % self._options.every:
            chain = chain[:-1]
        identity, sessions = self._record.identity, self._record.sessions
        self._record = Record(identity=identity, chain=(*chain, link), sessions=sessions)
        files = checkpoint_files(Checkpoint(self._record, snapshot))
        yield from AppendFile(self._folder / METRICS, b"", durably=True)
        yield from WriteFolder(checkpoint_path(self._folder, snapshot.step), files)
        self._kept.append(snapshot.step)
        yield from self._conclude(self._record)

    @program
    def _conclude(self, newest: Record) -> Steps[None, StorageFailed]:
        """Pruning comes last, so that the receipt on disk always has its checkpoint."""
        yield from WriteFile(self._folder / RECEIPT, sealed(newest.receipt()))
        if self._options.keep is not None:
            for step in filter(None, self._kept[: -self._options.keep]):
                yield from DiscardFolder(checkpoint_path(self._folder, step))
                self._kept.remove(step)
