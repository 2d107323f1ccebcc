"""Progress on standard error: one line that a terminal redraws, or a line now and then in a log."""

from __future__ import annotations

import time
from typing import final

import typer

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_REDRAWS = 0.25


@final
class StatusLine:
    """Work that ends within `quiet_seconds` shows nothing."""

    def __init__(self, quiet_seconds: float = 0) -> None:
        self._redraws = typer.get_text_stream("stderr").isatty()
        self._due = time.monotonic() + quiet_seconds
        self._shown = False

    def show(self, text: str, *, last: bool = False) -> None:
        now = time.monotonic()
        if now >= self._due or (last and self._shown):
            pause = _SECONDS_BETWEEN_REDRAWS if self._redraws else _SECONDS_BETWEEN_LINES
            self._due, self._shown = now + pause, True
            typer.echo("\r\x1b[K" * self._redraws + text, nl=not self._redraws, err=True)
        if last:
            self.end()

    def end(self) -> None:
        """Leave the cursor where a message can follow."""
        if self._shown and self._redraws:
            typer.echo(err=True)
        self._shown = False
