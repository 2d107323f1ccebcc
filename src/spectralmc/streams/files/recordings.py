"""A file as a recording: which column is time, in what unit, and each other column's rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import TypeAlias, final

import numpy as np
from attrs import evolve, frozen

from effects.errors import InvalidInput, StorageFailed, ToolchainUnavailable
from effects.process import Warn
from effects.program import Action, Steps, fail, program, require
from effects.storage import ReadFile
from spectralmc.extras import installed
from spectralmc.hints import hint
from spectralmc.streams.batch import Source, source_of
from spectralmc.streams.episodes import Episodes, episodes_of
from spectralmc.streams.files.clocks import read_clock
from spectralmc.streams.files.columns import Columns, TextColumns
from spectralmc.streams.files.quaternions import quaternions_among
from spectralmc.streams.files.settings import Group, StreamSettings
from spectralmc.streams.snapping import Rounded
from spectralmc.streams.stream import Stream
from spectralmc.streams.times import Times, repeats
from spectralmc.tables import parse_log
from spectralmc.tables.chunks import Column
from spectralmc.tables.reading import MOST_BYTES, announced
from spectralmc.tables.table import column_key
from spectralmc.tables.time_names import time_position

ReadError: TypeAlias = InvalidInput | StorageFailed | ToolchainUnavailable

_MOSTLY_REPEATED = (
    "most stamps repeat the one before. Did a spreadsheet round them? "
    "If they are right, set `duplicates` for this stream"
)


@final
@frozen(eq=False)
class Recording:
    name: str
    time_column: str
    time_unit: str
    stamps: Rounded
    """With the stream's offset."""
    columns: Sequence[str]
    missing_cells: int
    parts: Sequence[tuple[Sequence[str], Source]]
    """Columns that have one rule, and their values in the same rows."""

    @property
    def times(self) -> Times:
        return self.stamps.times


@program
def read_recording(
    path: PurePath, name: str, settings: StreamSettings, time_unit: str | None
) -> Steps[Recording, ReadError]:
    """`time_unit` is for a file that neither has a unit nor is given one by its settings."""
    source, file = str(path), (yield from _opened(path, settings.time))
    names = file.names
    try:
        clock = yield from read_clock(
            file, _time_column(names, settings), settings, time_unit, source
        )
        groups = _groups(file, clock.columns, settings)
    except ValueError as error:
        return (yield from fail(InvalidInput(source, str(error))))
    stamps = clock.stamps

    def checked(stream: Stream) -> Action[Episodes, InvalidInput]:
        return episodes_of(stream, source, lambda _, row: file.place(row), clock.rounding)

    times = (yield from checked(Stream(stamps, None, offset_ns=settings.rule.offset_ns))).times
    if not len(times):
        yield from fail(InvalidInput(source, "it has no rows"))
    if 2 * np.count_nonzero(repeats(times)) > len(times) and not settings.expects_duplicates:
        yield from fail(InvalidInput(source, _MOSTLY_REPEATED))
    positions = sorted(at for group, _ in groups for at in group)
    values = dict(zip(positions, (yield from file.numbers(positions)), strict=True))
    missing = sum(int(np.count_nonzero(np.isnan(each))) for each in values.values())
    infinite = {names[at]: int(np.count_nonzero(np.isinf(each))) for at, each in values.items()}
    parts = []
    for group, rule in groups:
        for alike in [group] if rule.method == "slerp" else _alike_in_gaps(group, values):
            block = np.column_stack([values.pop(at) for at in alike])
            present = ~np.isnan(block).any(axis=1)
            episodes = yield from checked(evolve(rule, times=stamps, values=block, valid=present))
            labels = [names[at] for at in alike]
            subject = f"{source}, columns {', '.join(labels[:8])}"
            parts.append((labels, (yield from source_of(rule, subject, episodes))))
    for warning in _warnings(names, clock.columns, groups, settings, infinite):
        yield from Warn(f"{source}: {warning}")
    time_column = " + ".join(names[at] for at in clock.columns)
    columns = [names[at] for at in positions]
    return Recording(
        name, time_column, clock.unit, Rounded(times, clock.rounding), columns, missing, parts
    )


@program
def _opened(path: PurePath, time_column: str | None) -> Steps[Columns, ReadError]:
    data = yield from ReadFile(path, MOST_BYTES)
    if not data.startswith(b"PAR1"):
        return TextColumns((yield from announced(parse_log(data, str(path)))))
    yield from require(installed("parquet"))
    from spectralmc.streams.files.parquet import parse_parquet

    return (yield from parse_parquet(data, str(path), time_column))


def _position(names: Sequence[str], wanted: str) -> int:
    """A name need not have the `[s]` that a row of units adds."""
    key = column_key(wanted)
    found = (
        [at for at, name in enumerate(names) if name == wanted]
        or [at for at, name in enumerate(names) if column_key(name) == key]
        or [at for at, name in enumerate(names) if column_key(name.partition(" [")[0]) == key]
    )
    if not found:
        raise ValueError(f"there is no column {wanted}: {hint(wanted, names)}")
    if len(found) > 1:
        raise ValueError(f"there is more than one column {wanted}")
    return found[0]


def _time_column(names: Sequence[str], settings: StreamSettings) -> int:
    if settings.time is not None:
        return _position(names, settings.time)
    if (position := time_position(names)) is None:
        raise ValueError("it has no columns")
    return position


def _groups(
    file: Columns, clock: Sequence[int], settings: StreamSettings
) -> list[tuple[list[int], Stream]]:
    """The positions of the columns to align, under each rule."""
    names = file.names

    def located(group: Group) -> tuple[list[int], Stream]:
        return [_position(names, name) for name in group.columns], group.rule

    groups = list(map(located, settings.groups))
    grouped = {at for positions, _ in groups for at in positions}
    if settings.columns is None:
        rest = [
            at
            for at, name in enumerate(names)
            if name and at not in clock and file.holds_numbers(at)
        ]
    else:
        rest, _ = located(Group(settings.columns, settings.rule))
    if rest := [at for at in rest if at not in grouped]:
        groups.append((rest, settings.rule))
    if not groups:
        raise ValueError(f"it has no column of numbers beside {names[clock[0]]}")
    name, count = Counter(names[at] for group, _ in groups for at in group).most_common(1)[0]
    if count > 1:
        raise ValueError(f"the column {name} occurs {count} times, in the file or in its settings")
    return groups


def _alike_in_gaps(group: Sequence[int], values: Mapping[int, Column]) -> list[list[int]]:
    by_pattern: dict[bytes, list[int]] = {}
    for at in group:
        by_pattern.setdefault(np.packbits(np.isnan(values[at])).tobytes(), []).append(at)
    return list(by_pattern.values())


def _warnings(
    names: Sequence[str],
    clock: Sequence[int],
    groups: Sequence[tuple[list[int], Stream]],
    settings: StreamSettings,
    infinite: Mapping[str, int],
) -> Iterator[str]:
    used = {*clock, *(at for group, _ in groups for at in group)}
    left_out = [name for at, name in enumerate(names) if name and at not in used]
    if left_out and settings.columns is None:
        yield f"left out, since they hold no numbers: {', '.join(left_out)}"
    if counts := [f"{count:,} in {name}" for name, count in infinite.items() if count]:
        yield f"nothing is interpolated next to the infinite values: {', '.join(counts[:8])}"
    linear = [names[at] for group, rule in groups if rule.method == "linear" for at in group]
    for parts in quaternions_among(linear):
        yield f'if {", ".join(parts)} are a quaternion, give them method = "slerp" in --settings'
