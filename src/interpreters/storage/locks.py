"""Locks on files. The system frees them when the process ends, however it ends."""

from __future__ import annotations

import fcntl
import os
import threading
from pathlib import Path
from typing import final

# Forked loaders do not inherit a POSIX lock. But it does not exclude the process's own threads,
# and closing any descriptor of the file frees it, so the process keeps a list as well.
_held: set[Path] = set()
_guard = threading.Lock()


@final
class Locks:
    """Those of one run."""

    def __init__(self) -> None:
        self._descriptors: dict[Path, int] = {}

    def acquire(self, path: Path) -> bool:
        """Whether this run now holds it. May raise `OSError`."""
        path = path.parent.resolve() / path.name
        with _guard:
            if path in _held:
                return path in self._descriptors
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(descriptor)
                if isinstance(error, BlockingIOError | PermissionError):
                    return False
                raise
            _held.add(path)
            self._descriptors[path] = descriptor
        return True

    def release(self) -> None:
        with _guard:
            while self._descriptors:
                path, descriptor = self._descriptors.popitem()
                os.close(descriptor)
                _held.remove(path)
