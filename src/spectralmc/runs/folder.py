"""The layout of a run folder, and reading it. No path comes from a file; no link is followed."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeAlias

from returns.result import Failure

from effects.errors import InvalidInput, StorageFailed
from effects.program import Steps, attempt, fail, program, require
from effects.storage import ListFolder, ReadFile
from spectralmc.runs.checkpoint import BEST_FILE, FILES, RECORD, Checkpoint, checkpoint_from
from spectralmc.runs.encoding import Damaged

RECEIPT = "receipt.json"
METRICS = "metrics.jsonl"

MOST_JSON_BYTES = 256 << 20
MOST_OTHER_BYTES = 256 << 30

ReadError: TypeAlias = InvalidInput | StorageFailed | Damaged

_CHECKPOINT = re.compile("step-([0-9]{10})")


def checkpoint_path(folder: PurePath, step: int) -> PurePath:
    return folder / f"step-{step:010}"


@program
def checkpoint_steps(folder: PurePath) -> Steps[list[int], ReadError]:
    """Of the checkpoints in a run folder, sound or not, in rising order."""
    entries = yield from ListFolder(folder)
    steps = {name: int(found[1]) for name in entries if (found := _CHECKPOINT.fullmatch(name))}
    yield from _require_no_links(folder, entries, [*steps, RECEIPT, METRICS])
    return sorted(steps.values())


@program
def kept_steps(folder: PurePath) -> Steps[list[int], ReadError]:
    """The same, for a folder that must have some."""
    steps = yield from checkpoint_steps(folder)
    if not steps:
        yield from fail(InvalidInput(str(folder), "this is not a run folder: it has no checkpoint"))
    return steps


@program
def _require_no_links(
    folder: PurePath, entries: Mapping[str, bool], names: Sequence[str]
) -> Steps[None, Damaged]:
    for name in filter(entries.get, names):
        yield from fail(Damaged(str(folder / name), "it is a link, which could lead anywhere"))


@program
def read_bytes(path: PurePath) -> Steps[bytes, Damaged]:
    limit = MOST_JSON_BYTES if path.suffix == ".json" else MOST_OTHER_BYTES
    read = yield from attempt(ReadFile(path, limit))
    if isinstance(read, Failure):
        return (yield from fail(Damaged(str(path), read.failure().reason)))
    return read.unwrap()


@program
def read_checkpoint(folder: PurePath, step: int) -> Steps[Checkpoint, ReadError]:
    path = checkpoint_path(folder, step)
    listed = yield from attempt(ListFolder(path))
    if isinstance(listed, Failure):
        return (yield from fail(Damaged(str(path), listed.failure().reason)))
    names, files = (*FILES, BEST_FILE), {}
    yield from _require_no_links(path, listed.unwrap(), names)
    for name in names:
        # A later format may lack the others, and its record will say so.
        if name == RECORD or name in listed.unwrap():
            files[name] = yield from read_bytes(path / name)
    checkpoint = yield from require(checkpoint_from(path, files))
    if checkpoint.record.step != step:
        yield from fail(Damaged(str(path / RECORD), f"it is of step {checkpoint.record.step}"))
    return checkpoint


@program
def read_newest(folder: PurePath) -> Steps[Checkpoint, ReadError]:
    """Damage is a failure here: only a resumed run may fall back on an earlier checkpoint."""
    return (yield from read_checkpoint(folder, (yield from kept_steps(folder))[-1]))
