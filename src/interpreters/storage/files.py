"""The interpreter of storage effects: atomic, durable writes and bounded reads."""

from __future__ import annotations

import mmap
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from effects.arrays import Arrays, digest
from effects.errors import StorageFailed
from effects.program import Reply
from effects.storage import (
    DRAFT_SUFFIX,
    LOCK_FILE,
    AppendFile,
    BeginDraft,
    CheckWritable,
    DigestMapped,
    DiscardFolder,
    Draft,
    ExtendDraft,
    ListFolder,
    LockFolder,
    MapFile,
    PublishDraft,
    ReadFile,
    StorageEffect,
    WriteFile,
    WriteFolder,
)
from interpreters.refusal import Refusal, answered
from interpreters.storage.locks import Locks
from interpreters.storage.partial_files import DraftFile, draft_in

_HASHING_THREADS = 8


def perform(effect: StorageEffect, locks: Locks, *, dry: bool) -> Reply:
    """A dry run reads files, and only checks where it would write."""
    path = Path(effect.path)
    match effect:
        case ReadFile(limit_bytes=limit):
            return effect.reply(answered(lambda: _read(path, limit), StorageFailed))
        case MapFile(limit_bytes=limit):
            return effect.reply(answered(lambda: _map(path, limit), StorageFailed))
        case DigestMapped(parts=parts):
            return effect.reply(answered(lambda: _digests(parts), StorageFailed))
        case BeginDraft():
            return effect.reply(answered(lambda: _begin(path, dry), StorageFailed))
        case ExtendDraft(draft=draft, data=piece):
            return effect.reply(answered(lambda: _extend(draft, piece), StorageFailed))
        case PublishDraft(draft=draft):
            return effect.reply(answered(lambda: _publish(draft), StorageFailed))
        case WriteFile(data=data):
            return effect.reply(answered(lambda: _write_file(path, data, dry), StorageFailed))
        case WriteFolder(files=files):
            return effect.reply(answered(lambda: _write_folder(path, files, dry), StorageFailed))
        case CheckWritable(folder=folder):
            return effect.reply(answered(lambda: _check_writable(path, folder), StorageFailed))
        case AppendFile():
            return effect.reply(answered(lambda: _append(path, effect, dry), StorageFailed))
        case ListFolder():
            return effect.reply(answered(lambda: _list(path), StorageFailed))
        case DiscardFolder(keep_as=name):
            return effect.reply(answered(lambda: _discard(path, name, dry), StorageFailed))
        case LockFolder():
            return effect.reply(answered(lambda: _lock(path, locks, dry), StorageFailed))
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


def _readable_size(path: Path, limit: int) -> int:
    """Checked before opening, which would wait for ever on a pipe."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise _refusal(path, "this is not a regular file")
    if status.st_size > limit:
        raise _refusal(path, f"it has {status.st_size:,} bytes, and the limit is {limit:,}")
    return status.st_size


def _read(path: Path, limit: int) -> bytes:
    with _naming(path):
        _readable_size(path, limit)
        return path.read_bytes()


def _map(path: Path, limit: int) -> NDArray[np.uint8]:
    with _naming(path):
        size = _readable_size(path, limit)
        with path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""
        return np.frombuffer(pages, np.uint8)


def _digests(parts: Sequence[Arrays]) -> list[str]:
    pool = ThreadPoolExecutor(_HASHING_THREADS)
    try:
        return list(pool.map(digest, parts))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for every part


def _nearest_parent(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


def _check_writable(path: Path, folder: bool) -> None:
    with _naming(path):
        if folder and path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise _refusal(path, "this exists already; choose a new or empty folder")
        if not folder and path.exists() and not path.is_file():
            raise _refusal(path, "this exists, and is not a regular file")
        nearest = _nearest_parent(path)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise _refusal(path, f"{nearest} is not a folder that can be written to")


def _write_file(path: Path, data: bytes, dry: bool) -> None:
    _check_writable(path, folder=False)
    if not dry:
        with _naming(path), _appearing_whole(path) as draft:
            _write_durably(draft, data)


def _begin(path: Path, dry: bool) -> Draft:
    _check_writable(path, folder=False)
    with _naming(path):
        return Draft(path, None if dry else DraftFile(_nearest_parent(path)))


def _extend(draft: Draft, data: bytes | memoryview) -> None:
    if isinstance(draft.token, DraftFile):
        with _naming(Path(draft.path)):
            draft.token.extend(data)


def _publish(draft: Draft) -> None:
    path = Path(draft.path)
    _check_writable(path, folder=False)
    if isinstance(draft.token, DraftFile):
        with _naming(path), _appearing_whole(path) as name:
            draft.token.finish_as(name)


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


def _append(path: Path, effect: AppendFile, dry: bool) -> None:
    if not dry:
        with _naming(path), path.open("ab") as file:
            file.write(effect.data)
            file.flush()
            if effect.durably:
                os.fsync(file.fileno())


def _list(path: Path) -> dict[str, bool]:
    with _naming(path):
        entries = sorted(path.iterdir()) if path.exists() else []
        return {entry.name: entry.is_symlink() for entry in entries}


def _discard(path: Path, keep_as: str | None, dry: bool) -> None:
    if not dry:
        with _naming(path):
            moved = path.rename(path.with_name(keep_as) if keep_as else draft_in(path.parent))
        if not keep_as:
            _remove(moved)


def _lock(path: Path, locks: Locks, dry: bool) -> None:
    _check_writable(path / LOCK_FILE, folder=False)
    if not dry:
        with _naming(path / LOCK_FILE):
            path.mkdir(parents=True, exist_ok=True)
            _sync_folder(path.resolve().parent)
            if not locks.acquire(path / LOCK_FILE):
                raise _refusal(path, "another run is writing to this folder")
            for draft in path.glob("." + "[0-9a-f]" * 16 + DRAFT_SUFFIX):
                _remove(draft)


def _remove(draft: Path) -> None:
    if draft.is_dir() and not draft.is_symlink():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


@contextmanager
def _appearing_whole(path: Path) -> Iterator[Path]:
    """A name beside `path` to build under. One rename publishes it; any exception removes it."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_in(target.parent)
    try:
        yield draft
        draft.replace(target)
        _sync_folder(target.parent)
    finally:
        _remove(draft)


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
