"""Standard streams that are full or closed.

Results that cannot be written are a refusal. Messages that cannot be written stop no work.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, final


class OutputLost(Exception):
    """Not an `OSError`, which Typer would take for status 1, and others for their own files'."""


@final
class _Descriptor(io.RawIOBase):
    """After one failure it drops everything, so that Python's last flush does not fail again."""

    def __init__(self, number: int, *, vital: bool) -> None:
        self._number = number
        self._vital = vital
        self._failed = False

    def fileno(self) -> int:
        return self._number

    def isatty(self) -> bool:
        return os.isatty(self._number)

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._failed else os.write(self._number, data)
        except OSError as error:
            self._failed = True
            if self._vital:
                raise OutputLost(error.strerror) from error
            return len(data)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Raises `OutputLost`. Streams that the caller has replaced are left alone."""
    output_is_closed = sys.stdout is None
    # In this order each takes its own descriptor, which a file of results would otherwise get.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
        elif mode == "w" and stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, _guarded(stream, vital=name == "stdout"))
    if output_is_closed:
        raise OutputLost("it is closed")
    try:
        yield
    finally:
        sys.stdout.flush()


def _guarded(stream: io.TextIOWrapper, *, vital: bool) -> io.TextIOWrapper:
    stream.flush()
    buffer = io.BufferedWriter(_Descriptor(stream.fileno(), vital=vital))
    errors = "backslashreplace" if stream.errors == "strict" else stream.errors
    return io.TextIOWrapper(buffer, stream.encoding, errors, line_buffering=True)
