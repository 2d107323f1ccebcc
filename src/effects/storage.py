"""Effects on files. A write appears whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TypeAlias, final

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from effects.arrays import Arrays
from effects.errors import StorageFailed
from effects.program import Effect, Steps, program


@final
@frozen
class ReadFile(Effect[bytes, StorageFailed]):
    """A regular file's contents, refused if there are more than `limit_bytes`."""

    path: PurePath
    limit_bytes: int


@final
@frozen
class MapFile(Effect[NDArray[np.uint8], StorageFailed]):
    """A regular file as a read-only array, refused if there are more than `limit_bytes`.

    Pages are read when they are touched, and the map lasts as long as any view of it. The file
    may be renamed over or deleted meanwhile, but not changed in place.
    """

    path: PurePath
    limit_bytes: int


@final
@frozen(eq=False)
class DigestMapped(Effect[Sequence[str], StorageFailed]):
    """The `digest` of each part, whose arrays are views of files mapped from under `path`.

    This reads all their pages, so several parts are taken at once.
    """

    path: PurePath
    parts: Sequence[Arrays] = field(repr=False)


@final
@frozen
class WriteFile(Effect[None, StorageFailed]):
    """Create or replace a file, and any missing folders above it."""

    path: PurePath
    data: bytes = field(repr=False)


@final
@frozen(eq=False)
class Draft:
    """A file being written. Unless it is published, it vanishes with the last handle."""

    path: PurePath
    token: object = field(repr=False)
    """The interpreter's own."""


@final
@frozen
class BeginDraft(Effect[Draft, StorageFailed]):
    """Start a file that is too large to hold in memory. Nothing appears at `path` yet."""

    path: PurePath


@final
@frozen(eq=False)
class ExtendDraft(Effect[None, StorageFailed]):
    """Add to the end of a draft. A failure spoils the draft for good."""

    draft: Draft
    data: bytes | memoryview = field(repr=False)

    @property
    def path(self) -> PurePath:
        return self.draft.path


@final
@frozen
class PublishDraft(Effect[None, StorageFailed]):
    """Make a draft the file at its path, as `WriteFile` would have."""

    draft: Draft

    @property
    def path(self) -> PurePath:
        return self.draft.path


@program
def write_pieces(
    path: PurePath, pieces: Callable[[], Iterable[bytes | memoryview]]
) -> Steps[None, StorageFailed]:
    """`WriteFile` for contents that are made one piece at a time."""
    draft = yield from BeginDraft(path)
    for piece in pieces():
        yield from ExtendDraft(draft, piece)
    yield from PublishDraft(draft)


@final
@frozen(eq=False)
class WriteFolder(Effect[None, StorageFailed]):
    """Create a folder of files, where there is nothing yet or only an empty folder."""

    path: PurePath
    files: Mapping[str, bytes] = field(repr=False)


@final
@frozen
class CheckWritable(Effect[None, StorageFailed]):
    """Fail now, before long work, if a later `WriteFile` or `WriteFolder` plainly would."""

    path: PurePath
    folder: bool


@final
@frozen
class AppendFile(Effect[None, StorageFailed]):
    """Add to the end of a file. Unlike the other writes, a crash may leave part of it."""

    path: PurePath
    data: bytes = field(repr=False)
    durably: bool


@final
@frozen
class ListFolder(Effect[Mapping[str, bool], StorageFailed]):
    """Each name in a folder, and whether it is a symbolic link. A missing folder is empty."""

    path: PurePath


@final
@frozen
class DiscardFolder(Effect[None, StorageFailed]):
    """Take a folder away at one stroke: for good, or to the name `keep_as` beside it."""

    path: PurePath
    keep_as: str | None = None


@final
@frozen
class LockFolder(Effect[None, StorageFailed]):
    """Be a folder's only writer until the run ends, and clear what killed ones left half done."""

    path: PurePath


LOCK_FILE = ".spectralmc.lock"
DRAFT_SUFFIX = ".partial"

StorageEffect: TypeAlias = (
    ReadFile
    | MapFile
    | DigestMapped
    | WriteFile
    | BeginDraft
    | ExtendDraft
    | PublishDraft
    | WriteFolder
    | CheckWritable
    | AppendFile
    | ListFolder
    | DiscardFolder
    | LockFolder
)
