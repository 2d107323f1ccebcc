"""A file as a recording: which column is time, in what unit, and each other column's rule."""

from __future__ import annotations

import re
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
from spectralmc.streams.files.columns import Columns, TextColumns
from spectralmc.streams.files.settings import Group, StreamSettings
from spectralmc.streams.resampling import QUATERNION
from spectralmc.streams.stream import Stream
from spectralmc.streams.times import Times, repeats
from spectralmc.tables import parse_log
from spectralmc.tables.chunks import Column
from spectralmc.tables.reading import MOST_BYTES
from spectralmc.tables.table import column_key

ReadError: TypeAlias = InvalidInput | StorageFailed | ToolchainUnavailable

_UNIT_WORDS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msec|millis|milliseconds?",
    "us": "us|\u03bcs|usec|micros|microseconds?",
    "ns": "ns|nsec|nanos|nanoseconds?",
}
_ANY_UNIT = "|".join(_UNIT_WORDS.values())
_PLAINLY_TIME = re.compile(rf"(ts?|(date)?time|(time_?)?stamp)(_?[\[(]?({_ANY_UNIT})[\])]?)?")
_PERHAPS_TIME = re.compile(rf".*(time|stamp|date|clock).*|ts?(_.*)?|{_ANY_UNIT}")
_QUATERNION_PART = re.compile(r"q.{0,12}[wxyz0-3]\]?(_\[\])?")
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
    times: Times
    """With the stream's offset."""
    columns: Sequence[str]
    missing_cells: int
    parts: Sequence[tuple[Sequence[str], Source]]
    """Columns that have one rule, and their values in the same rows."""


@program
def read_recording(
    path: PurePath, name: str, settings: StreamSettings, time_unit: str | None
) -> Steps[Recording, ReadError]:
    """`time_unit` is for a file that neither has a unit nor is given one by its settings."""
    source, file = str(path), (yield from _opened(path))
    names = file.names
    try:
        clock = _time_column(names, settings)
        groups = _groups(file, clock, settings)
    except ValueError as error:
        return (yield from fail(InvalidInput(source, str(error))))
    unit = yield from _time_unit(file, clock, settings, time_unit, source)
    stamps = yield from file.times(clock, unit)

    def checked(stream: Stream) -> Action[Episodes, InvalidInput]:
        return episodes_of(stream, source, lambda _, row: file.place(row))

    times = (yield from checked(Stream(stamps, None, offset_ns=settings.rule.offset_ns))).times
    if not len(times):
        yield from fail(InvalidInput(source, "it has no rows"))
    if 2 * np.count_nonzero(repeats(times)) > len(times) and not settings.expects_duplicates:
        yield from fail(InvalidInput(source, _MOSTLY_REPEATED))
    positions = sorted(at for group, _ in groups for at in group)
    values = dict(zip(positions, (yield from file.numbers(positions)), strict=True))
    missing = sum(int(np.count_nonzero(np.isnan(each))) for each in values.values())
    parts = []
    for group, rule in groups:
        for alike in [group] if rule.method == "slerp" else _alike_in_gaps(group, values):
            block = np.column_stack([values.pop(at) for at in alike])
            present = ~np.isnan(block).any(axis=1)
            episodes = yield from checked(evolve(rule, times=stamps, values=block, valid=present))
            labels = [names[at] for at in alike]
            subject = f"{source}, columns {', '.join(labels[:8])}"
            parts.append((labels, (yield from source_of(rule, subject, episodes))))
    for warning in _warnings(names, clock, groups, settings):
        yield from Warn(f"{source}: {warning}")
    return Recording(name, names[clock], unit, times, [names[a] for a in positions], missing, parts)


@program
def _time_unit(
    file: Columns, clock: int, settings: StreamSettings, otherwise: str | None, source: str
) -> Steps[str, InvalidInput]:
    if settings.time_unit:
        return settings.time_unit
    name = file.names[clock]
    if stated := file.own_unit(clock) or _unit_in(name):
        if otherwise not in (None, stated):
            yield from Warn(f"{source}: the file gives {name} in {stated}, not {otherwise}")
        return stated
    if otherwise is None and not file.has_fractions(clock):
        reason = f"nothing says what unit {name} is in: give --time-unit s, ms, us or ns"
        yield from fail(InvalidInput(source, reason))
    return otherwise or "s"


@program
def _opened(path: PurePath) -> Steps[Columns, ReadError]:
    data = yield from ReadFile(path, MOST_BYTES)
    if not data.startswith(b"PAR1"):
        return TextColumns((yield from require(parse_log(data, str(path)))))
    yield from require(installed("parquet"))
    from spectralmc.streams.files.parquet import parse_parquet

    return (yield from parse_parquet(data, str(path)))


def _position(names: Sequence[str], wanted: str) -> int:
    found = [at for at, name in enumerate(names) if name == wanted] or [
        at for at, name in enumerate(names) if column_key(name) == column_key(wanted)
    ]
    if not found:
        raise ValueError(f"there is no column {wanted}: {hint(wanted, names)}")
    if len(found) > 1:
        raise ValueError(f"there is more than one column {wanted}")
    return found[0]


def _time_column(names: Sequence[str], settings: StreamSettings) -> int:
    """The first, unless its name says nothing of time and another's plainly does."""
    if settings.time is not None:
        return _position(names, settings.time)
    keys = {at: column_key(name) for at, name in enumerate(names) if name}
    if not keys:
        raise ValueError("it has no columns")
    first = min(keys)
    if _PERHAPS_TIME.fullmatch(keys[first]):
        return first
    return next((at for at, key in keys.items() if _PLAINLY_TIME.fullmatch(key)), first)


def _unit_in(name: str) -> str | None:
    """As in `timestamp_us`, `time (ms)` and `timestamp [ns]`."""
    for unit, words in _UNIT_WORDS.items():
        if re.search(rf"(^|[_\[(/.])({words})[\])]?$", column_key(name)):
            return unit
    return None


def _groups(file: Columns, clock: int, settings: StreamSettings) -> list[tuple[list[int], Stream]]:
    """The positions of the columns to align, under each rule."""
    names = file.names

    def located(group: Group) -> tuple[list[int], Stream]:
        return [_position(names, name) for name in group.columns], group.rule

    groups = list(map(located, settings.groups))
    grouped = {at for positions, _ in groups for at in positions}
    if settings.columns is None:
        rest = [
            at for at, name in enumerate(names) if name and at != clock and file.holds_numbers(at)
        ]
    else:
        rest, _ = located(Group(settings.columns, settings.rule))
    if rest := [at for at in rest if at not in grouped]:
        groups.append((rest, settings.rule))
    if not groups:
        raise ValueError(f"it has no column of numbers beside {names[clock]}")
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
    clock: int,
    groups: Sequence[tuple[list[int], Stream]],
    settings: StreamSettings,
) -> Iterator[str]:
    used = {clock, *(at for group, _ in groups for at in group)}
    left_out = [name for at, name in enumerate(names) if name and at not in used]
    if left_out and settings.columns is None:
        yield f"left out, since they hold no numbers: {', '.join(left_out)}"
    linear = [names[at] for group, rule in groups if rule.method == "linear" for at in group]
    parts = [name for name in linear if _QUATERNION_PART.fullmatch(column_key(name))]
    if len(parts) == QUATERNION:
        yield f'if {", ".join(parts)} are a quaternion, give them method = "slerp" in --settings'
