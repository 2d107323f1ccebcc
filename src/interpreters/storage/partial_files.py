"""A file that is written piece by piece, and leaves nothing behind unless it is finished."""

from __future__ import annotations

import errno
import os
import secrets
import weakref
from contextlib import suppress
from pathlib import Path
from typing import final

from effects.storage import DRAFT_SUFFIX

_OPEN_FILES = Path("/proc/self/fd")


def draft_in(folder: Path) -> Path:
    """An unused hidden name."""
    return folder / f".{secrets.token_hex(8)}{DRAFT_SUFFIX}"


@final
class DraftFile:
    """Nameless where the file system allows, so that even a killed process leaves no trace.

    Elsewhere it has a hidden name, which goes with this object. Methods may raise `OSError`.
    """

    def __init__(self, folder: Path) -> None:
        self._name: Path | None = None
        descriptor = _open_nameless(folder)
        if descriptor is None:
            self._name = draft_in(folder)
            descriptor = os.open(self._name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._descriptor = descriptor
        self._discard = weakref.finalize(self, _discard, descriptor, self._name)

    def extend(self, data: bytes | memoryview) -> None:
        self._check_open()
        try:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(data)
        except BaseException:
            self._discard()  # or a file with a piece missing could be published
            raise

    def finish_as(self, name: Path) -> None:
        self._check_open()
        try:
            os.fsync(self._descriptor)
            if self._name is None:
                # Only with a folder's descriptor does Python ask for the link to be followed.
                os.link(_OPEN_FILES / str(self._descriptor), name, src_dir_fd=self._descriptor)
            else:
                self._name.rename(name)
        finally:
            self._discard()

    def _check_open(self) -> None:
        if not self._discard.alive:
            raise OSError(errno.EBADF, "its draft is published already, or a write to it failed")


def _open_nameless(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _discard(descriptor: int, name: Path | None) -> None:
    if name is not None:
        name.unlink(missing_ok=True)
    os.close(descriptor)
