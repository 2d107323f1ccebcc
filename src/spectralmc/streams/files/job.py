"""From recordings to one file on one clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeAlias, final

import numpy as np
import safetensors.numpy
from attrs import frozen
from numpy.typing import NDArray

from effects.arrays import Array, digest
from effects.errors import InvalidInput
from effects.program import Steps, fail, program, require
from effects.storage import CheckWritable, WriteFile, write_pieces
from spectralmc.extras import installed
from spectralmc.hints import hint
from spectralmc.streams.aligning import AlignError, resampled
from spectralmc.streams.batch import MOST_STREAMS, Batch, Source, grids, overlap, rounded_grids
from spectralmc.streams.files.columns import MOST_CELLS
from spectralmc.streams.files.recordings import ReadError, Recording, read_recording
from spectralmc.streams.files.settings import StreamSettings, read_settings
from spectralmc.streams.files.timing import PLOT_FORMATS, Timing, plotted
from spectralmc.streams.snapping import Rounded, snapped
from spectralmc.streams.stream import INTERPOLATING
from spectralmc.streams.times import Flags, Times, repeats
from spectralmc.tables import Table

JobError: TypeAlias = ReadError | AlignError
NamedColumns: TypeAlias = Mapping[str, NDArray[Any]]

FORMATS = (".csv", ".parquet", ".safetensors")


@final
@frozen(kw_only=True)
class Job:
    paths: Sequence[PurePath]
    out: PurePath
    rate: str | None = None
    clock: str | None = None
    """In place of a rate: the stream whose stamps are wanted."""
    whole_span: bool = False
    """From the earliest stamp to the latest, and not only where all streams overlap."""
    time_unit: str | None = None
    settings: PurePath | None = None
    plot: PurePath | None = None


@final
@frozen
class Summary:
    """What became of one stream."""

    name: str
    time_column: str
    time_unit: str
    timing: Timing
    missing_cells: int
    invalid_cells: int


@final
@frozen
class Done:
    rows: int
    columns: int
    streams: Sequence[Summary]
    digest: str


@program
def align_files(job: Job) -> Steps[Done, JobError]:
    names = stream_names(job.paths)
    yield from _check(job, names)
    settings = (yield from read_settings(job.settings, names)) if job.settings else {}
    recordings = []
    for path, name in zip(job.paths, names, strict=True):
        own = settings.get(name, StreamSettings())
        recordings.append((yield from read_recording(path, name, own, job.time_unit)))
    labels = ["time_ns", *(f"{r.name}.{column}" for r in recordings for column in r.columns)]
    yield from _refuse_repeats(labels, "two output columns would have this name")
    aim, times = yield from _clock(job, recordings, MOST_CELLS // len(labels))
    found: dict[str, NDArray[Any]] = {"time_ns": times}
    summaries = []
    for recording in recordings:
        invalid = 0
        # One part at a time, since a graph of them all would be compiled anew for each job.
        for columns, source in recording.parts:
            values, valid = yield from _resampled(source.aimed_at([aim]), times)
            invalid += int(np.count_nonzero(~valid))
            for at, column in enumerate(columns):
                label = f"{recording.name}.{column}"
                found[label] = np.where(valid[:, at], values[:, at], np.nan)
        read = recording.name, recording.time_column, recording.time_unit
        summaries.append(
            Summary(*read, Timing.of(recording.times), recording.missing_cells, invalid)
        )
    stamps, span = {r.name: r.times for r in recordings}, (int(times[0]), int(times[-1]))
    picture = plotted(stamps, span, job.plot.suffix.lower()) if job.plot else b""
    result = digest({label: Array.of(column) for label, column in found.items()})
    ordered = {label: found[label] for label in labels}
    yield from write_pieces(job.out, lambda: _pieces(ordered, job.out.suffix.lower()))
    if job.plot:
        yield from WriteFile(job.plot, picture)
    return Done(len(times), len(labels), summaries, result)


def stream_names(paths: Sequence[PurePath]) -> list[str]:
    """Each file's stem, or its folder's name where stems repeat, as EuRoC's `data.csv` does."""
    stems = Counter(path.stem for path in paths)
    names = [p.parent.name if stems[p.stem] > 1 and p.parent.name else p.stem for p in paths]
    return [name.encode(errors="replace").decode() for name in names]


@program
def _check(job: Job, names: Sequence[str]) -> Steps[None, JobError]:
    """All that can be refused before a file is read."""
    if not 0 < len(names) <= MOST_STREAMS:
        yield from fail(InvalidInput("files", f"give 1 to {MOST_STREAMS}"))
    yield from _refuse_repeats(names, "two files would have this name as streams: rename one")
    if (job.rate is None) == (job.clock is None):
        yield from fail(InvalidInput("--rate", "give either this or --clock"))
    if job.rate is not None:
        yield from grids(job.rate, [(0, 0)])
    if job.clock is not None and job.clock not in names:
        reason = f"there is no stream {job.clock}: {hint(job.clock, names)}"
        yield from fail(InvalidInput("--clock", reason))
    for path, suffixes in (job.out, FORMATS), (job.plot, PLOT_FORMATS):
        if path is not None:
            if path.suffix.lower() not in suffixes:
                yield from fail(InvalidInput(str(path), f"end it in one of {', '.join(suffixes)}"))
            yield from CheckWritable(path, folder=False)
    if job.out.suffix.lower() == ".parquet":
        yield from require(installed("parquet"))
    if job.plot:
        yield from require(installed("plots"))


@program
def _refuse_repeats(names: Sequence[str], reason: str) -> Steps[None, InvalidInput]:
    for name, count in Counter(names).items():
        if count > 1:
            yield from fail(InvalidInput(name, reason))


@program
def _resampled(source: Source, times: Times) -> Steps[tuple[NDArray[Any], Flags], AlignError]:
    """The values and their mask, both `[rows, columns]`."""
    found, mask = yield from resampled(Batch([source], times[None], np.array([len(times)])))
    values, samples = found.data[0], source.episodes
    valid = np.broadcast_to(mask[0], values.shape)
    if source.rule.method in INTERPOLATING and np.isinf(samples.values.data).any():
        # Next to an infinite sample the arithmetic gives it on one side, and NaN on the other.
        valid = valid & (np.isfinite(values) | np.isin(times, samples.times)[:, None])
    return values, valid


@program
def _clock(
    job: Job, recordings: Sequence[Recording], most_rows: int
) -> Steps[tuple[Rounded, Times], InvalidInput]:
    """The times that stamps may snap to, and those of them that the result has."""
    stamps = {recording.name: recording.times for recording in recordings}

    def span(streams: Sequence[Times]) -> tuple[int, int]:
        ends = [int(each[end]) for each in streams for end in (0, -1)]
        return (min(ends), max(ends)) if job.whole_span else overlap(streams)

    if job.rate is not None:
        whole = span(list(stamps.values())), [recording.stamps for recording in recordings]
        (aim,) = yield from rounded_grids(job.rate, [whole], most_rows)
    else:
        own = next(recording.stamps for recording in recordings if recording.name == job.clock)
        aim = own[~repeats(own.times)]
    first, last = span([_snapped(recording, aim) for recording in recordings])
    times = aim.times[aim.times.searchsorted(first) : aim.times.searchsorted(last, "right")]
    if len(times) > most_rows:
        reason = f"it gives {len(times):,} rows, and the limit is {most_rows:,}"
        yield from fail(InvalidInput("--clock", reason))
    if not len(times):
        spans = "; ".join(f"{name} from {t[0]} to {t[-1]} ns" for name, t in stamps.items())
        reason = f"they have no time in common ({spans}): check their units and offsets"
        yield from fail(InvalidInput("streams", reason))
    return aim, times


def _snapped(recording: Recording, aim: Rounded) -> Times:
    """Its stamps, as they are if any of its columns is interpolated."""
    rules = [source.rule for _, source in recording.parts]
    rule = max(rules, key=lambda each: each.method in INTERPOLATING)
    return snapped(rule, recording.stamps, aim)


def _pieces(columns: NamedColumns, suffix: str) -> Iterable[bytes | memoryview]:
    if suffix == ".parquet":
        from spectralmc.streams.files.parquet import parquet_bytes

        return [parquet_bytes(columns)]
    if suffix == ".safetensors":
        return [safetensors.numpy.save(dict(columns))]
    return Table.of(columns).pieces()
