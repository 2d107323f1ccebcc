"""Effects on files. A write appears whole or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import TypeAlias, final

from attrs import field, frozen

from effects.errors import StorageFailed
from effects.program import Effect


@final
@frozen
class ReadFile(Effect[bytes, StorageFailed]):
    """A regular file's contents, refused if there are more than `limit_bytes`."""

    path: PurePath
    limit_bytes: int


@final
@frozen
class WriteFile(Effect[None, StorageFailed]):
    """Create or replace a file, and any missing folders above it."""

    path: PurePath
    data: bytes = field(repr=False)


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
    | WriteFile
    | WriteFolder
    | CheckWritable
    | AppendFile
    | ListFolder
    | DiscardFolder
    | LockFolder
)
