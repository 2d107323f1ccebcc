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


StorageEffect: TypeAlias = ReadFile | WriteFile | WriteFolder | CheckWritable
