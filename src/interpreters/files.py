"""The interpreter of storage effects: atomic, durable writes and bounded reads."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import assert_never

from effects.errors import StorageFailed
from effects.program import Reply
from effects.storage import CheckWritable, ReadFile, StorageEffect, WriteFile, WriteFolder
from interpreters.refusal import Refusal, answered


def perform(effect: StorageEffect, *, dry: bool) -> Reply:
    """A dry run reads files, and only checks where it would write."""
    path = Path(effect.path)
    match effect:
        case ReadFile(limit_bytes=limit):
            return effect.reply(answered(lambda: _read(path, limit), StorageFailed))
        case WriteFile(data=data):
            return effect.reply(answered(lambda: _write_file(path, data, dry), StorageFailed))
        case WriteFolder(files=files):
            return effect.reply(answered(lambda: _write_folder(path, files, dry), StorageFailed))
        case CheckWritable(folder=folder):
            return effect.reply(answered(lambda: _check_writable(path, folder), StorageFailed))
        case _:
            assert_never(effect)


def _refusal(path: Path, reason: str) -> Refusal:
    return Refusal(StorageFailed(str(path), reason))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from error


def _read(path: Path, limit: int) -> bytes:
    with _naming(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _refusal(path, "this is not a regular file")
        if status.st_size > limit:
            raise _refusal(path, f"it has {status.st_size:,} bytes, and the limit is {limit:,}")
        return path.read_bytes()


def _check_writable(path: Path, folder: bool) -> None:
    with _naming(path):
        if folder and path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise _refusal(path, "this exists already; choose a new or empty folder")
        if not folder and path.exists() and not path.is_file():
            raise _refusal(path, "this exists, and is not a regular file")
        nearest = next(parent for parent in path.resolve().parents if parent.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise _refusal(path, f"{nearest} is not a folder that can be written to")


def _write_file(path: Path, data: bytes, dry: bool) -> None:
    _check_writable(path, folder=False)
    if not dry:
        with _naming(path), _appearing_whole(path) as draft:
            _write_durably(draft, data)


def _write_folder(path: Path, files: Mapping[str, bytes], dry: bool) -> None:
    _check_writable(path, folder=True)
    for name in files:
        if Path(name).name != name or name in ("", ".."):
            raise _refusal(path, f"{name!r} is not a plain file name")
    if not dry:
        with _naming(path), _appearing_whole(path) as draft:
            draft.mkdir()
            for name, data in files.items():
                with _naming(path / name):
                    _write_durably(draft / name, data)
            _sync_folder(draft)


@contextmanager
def _appearing_whole(path: Path) -> Iterator[Path]:
    """A name beside `path` to build under. One rename publishes it; any exception removes it."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield draft
        draft.replace(target)
        _sync_folder(target.parent)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
