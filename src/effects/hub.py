"""Effects on what a model hub publishes: its files, and its chat templates, which are untrusted."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeAlias, final

from attrs import field, frozen

from effects.errors import InvalidInput, StorageFailed, ToolchainUnavailable
from effects.program import Effect


@final
@frozen
class Download(Effect[PurePath, StorageFailed]):
    """The cache's folder for one commit of a Hugging Face model, with those of `files` that it has.

    The folder is named after the commit. A dry run looks only in the cache.
    """

    name: str
    revision: str | None
    files: tuple[str, ...]
    show_progress: bool = False


@final
@frozen(eq=False)
class RenderTemplate(Effect[Sequence[str | InvalidInput], ToolchainUnavailable]):
    """A Jinja template's text for each set of variables, or why there is none.

    The variables are JSON values, and the date is what the template's `strftime_now` sees.
    """

    template: str = field(repr=False)
    cases: Sequence[tuple[Mapping[str, object], datetime.date]] = field(repr=False)


HubEffect: TypeAlias = Download | RenderTemplate
