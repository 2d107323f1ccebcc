"""`--profile`, which every command that names a device has."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

PROFILE_OPTION = inspect.Parameter(
    "profile",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a Chrome trace, and list where the time went."),
    ],
)


@contextmanager
def profiled_into(path: Path | None) -> Iterator[None]:
    if path is None:
        yield
        return
    from effects.devices import Reference
    from effects.storage import CheckWritable, WriteFile
    from spectralmc.profiling import profile
    from spectralmc.session import run, unwrap

    unwrap(run(CheckWritable(path, folder=False), Reference()))
    with profile() as found:
        yield
    typer.echo(f"{found}\n", err=True)
    unwrap(run(WriteFile(path, found.chrome_trace().encode()), Reference()))
