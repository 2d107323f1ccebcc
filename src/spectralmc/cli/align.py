"""`spectralmc align`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from attrs import asdict

from spectralmc.cli.options import (
    Execution,
)
from spectralmc.cli.output import Report
from spectralmc.units import aligned, counted, duration

if TYPE_CHECKING:
    from spectralmc.streams.files.job import Summary

_HEADER = "stream", "time", "samples", "rate", "gaps", "longest", "duplicates", "missing", "invalid"


class TimeUnit(StrEnum):
    S = "s"
    MS = "ms"
    US = "us"
    NS = "ns"
    MIN = "min"
    H = "h"
    D = "d"


class Span(StrEnum):
    OVERLAP = "overlap"
    ALL = "all"


def align(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="CSV, TUM or EuRoC text, or Parquet.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .parquet or .safetensors.")],
    rate: Annotated[
        str | None, typer.Option(metavar="HZ", help="Such as 50, 29.97 or 30000/1001.")
    ] = None,
    clock: Annotated[
        str | None, typer.Option(metavar="STREAM", help="Use this stream's stamps, not a rate.")
    ] = None,
    span: Annotated[
        Span, typer.Option(help="Cover the time that all streams share, or that any has.")
    ] = Span.OVERLAP,
    time_unit: Annotated[
        TimeUnit | None, typer.Option(help="For the files that do not state theirs.")
    ] = None,
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Each stream's method and limits.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw intervals and gaps, as a .png, .svg or .pdf."),
    ] = None,
    *,
    execution: Execution,
) -> Report:
    """Resample recordings of sensors onto one clock."""
    from spectralmc.cli.computing import computed
    from spectralmc.streams.files.job import Job, align_files

    chosen = execution.device
    job = Job(
        paths=files,
        out=out,
        rate=rate,
        clock=clock,
        whole_span=span is Span.ALL,
        time_unit=time_unit and time_unit.value,
        settings=settings,
        plot=plot,
    )
    done = computed(align_files(job), execution)
    return Report(
        f"{aligned(_HEADER, list(map(_cells, done.streams)), text_columns=2)}\n\n"
        f"Aligned {counted(done.rows, 'row')} of {done.columns:,} columns "
        f"on {chosen}, into {out}\ndigest {done.digest}",
        {**asdict(done), "device": str(chosen), "out": str(out)},
    )


def _cells(stream: Summary) -> list[str]:
    timing = stream.timing
    return [
        stream.name,
        f"{stream.time_column} in {stream.time_unit}",
        f"{timing.samples:,}",
        f"{timing.rate_hz:,.5g} Hz" if timing.rate_hz else "",
        f"{timing.gaps:,}",
        duration(timing.longest_interval_ns / 1e9),
        *(f"{n:,}" for n in (timing.duplicates, stream.missing_cells, stream.invalid_cells)),
    ]
