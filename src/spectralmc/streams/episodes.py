"""From the arrays that users give to checked episodes, laid end to end."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias, final

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from effects.arrays import Array
from effects.errors import InvalidInput
from effects.graph import DType
from effects.program import Steps, fail, program
from spectralmc.streams.snapping import Rounded
from spectralmc.streams.stream import Stream, objections
from spectralmc.streams.times import (
    OUT_OF_RANGE,
    TIME_LIMIT,
    Flags,
    Times,
    nanoseconds,
    refuse_any,
    repeats,
    rounding_of,
)

Locate: TypeAlias = Callable[[int, int], str]
"""The words for an episode and a row of what the user gave."""

MOST_SAMPLES = 1 << 30
_VALUE_TYPES = {dtype.numpy: dtype for dtype in (DType.F16, DType.F32, DType.F64)}


@final
@frozen(eq=False)
class Episodes:
    times: Times
    values: Array
    """`[samples, columns]`."""
    bounds: NDArray[np.int64]
    """Where each episode starts, and where the last one ends."""
    batched: bool
    rounding: Times | None = None
    """For times that were floats: how far each may be from the one that it stands for."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def each(self) -> list[Times]:
        return [self.times[start:end] for start, end in pairwise(self.bounds)]

    def rounded(self) -> list[Rounded]:
        spans = (slice(start, end) for start, end in pairwise(self.bounds))
        return [Rounded(self.times, self.rounding)[span] for span in spans]

    def only(self, kept: Flags) -> Episodes:
        if kept.all():
            return self
        bounds = np.searchsorted(np.flatnonzero(kept), self.bounds)
        values = Array(self.values.dtype, self.values.data[kept])
        rounding = None if self.rounding is None else self.rounding[kept]
        return Episodes(self.times[kept], values, bounds, self.batched, rounding)

    def spans(self, ranges: Sequence[slice]) -> Episodes:
        """New episodes, each a stretch of the samples."""
        times = _joined([self.times[each] for each in ranges])
        values = Array(self.values.dtype, _joined([self.values.data[each] for each in ranges]))
        return Episodes(times, values, _bounds([len(self.times[r]) for r in ranges]), self.batched)


def is_tensor(given: object) -> bool:
    """Whether it is a torch tensor, or a list of them. Others do not pay for importing torch."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return "torch" in sys.modules and isinstance(first, sys.modules["torch"].Tensor)


@program
def episodes_of(
    stream: Stream, name: str, locate: Locate | None = None, rounding: Times | None = None
) -> Steps[Episodes, InvalidInput]:
    """The samples that count, with the offset added and the rule for duplicates applied.

    `rounding` is for integer times that were made from floats.
    """
    if reasons := list(objections(stream)):
        yield from fail(InvalidInput(name, "; ".join(reasons)))
    try:
        given, present = _laid_out(stream)
    except (TypeError, ValueError) as error:
        return (yield from fail(InvalidInput(name, str(error))))
    episodes = evolve(given, rounding=rounding).only(present)

    def fault(position: int, reason: str) -> InvalidInput:
        position = int(np.flatnonzero(present)[position])
        episode = int(np.searchsorted(given.bounds, position, "right")) - 1
        row = position - int(given.bounds[episode])
        place = locate(episode, row) if locate else f"episode {episode}, row {row}"
        return InvalidInput(f"{name}, {place}", reason)

    follows = np.ones(len(episodes.times) + 1, np.bool_)
    follows[episodes.bounds] = False
    follows = follows[:-1]
    times = yield from nanoseconds(episodes.times, follows, fault)
    if stream.offset_ns:
        times = times + int(stream.offset_ns)
        reason = f"with the offset, the time {OUT_OF_RANGE}"
        yield from refuse_any(abs(times) >= TIME_LIMIT, fault, lambda _: reason)
    if rounding is None:
        episodes = evolve(episodes, rounding=rounding_of(episodes.times))
    episodes = evolve(episodes, times=times)
    if stream.duplicates == "keep":
        return episodes
    repeated = repeats(times) & follows
    if stream.duplicates == "refuse":
        yield from refuse_any(repeated, fault, lambda _: "the time repeats the previous one")
    return episodes.only(~(np.roll(repeated, -1) if stream.duplicates == "last" else repeated))


def _laid_out(stream: Stream) -> tuple[Episodes, Flags]:
    """Every sample, with its time still as given, and which of them are present."""
    listed = _is_listed(stream.times)
    times = [_numbers(each) for each in (stream.times if listed else [stream.times])]
    axes = times[0].shape
    if any(each.ndim != 1 for each in times) if listed else len(axes) not in (1, 2):
        raise ValueError("times must be [samples], [episodes, samples], or a list of [samples]")
    kinds = {each.dtype for each in times if each.size} or {np.dtype(np.int64)}
    if len(kinds) > 1 or (kind := kinds.pop()).kind not in "iufmM":
        found = ", ".join(sorted({str(each.dtype) for each in times}))
        raise TypeError(
            f"times are {found}: give integer nanoseconds or float seconds, in one type"
        )
    counts = [axes[1]] * axes[0] if len(axes) == 2 else [len(each) for each in times]
    if not counts:
        raise ValueError("there are no episodes")
    if sum(counts) > MOST_SAMPLES:
        raise ValueError(f"there are {sum(counts):,} samples, and the limit is {MOST_SAMPLES:,}")

    def beside_times(given: Any, subject: str, read: Callable[[Any], Array]) -> Array:
        parts = [read(each) for each in (given if listed else [given])]
        if len(parts) != len(times):
            raise ValueError(f"there are {len(times)} episodes of times, {len(parts)} of {subject}")
        rows = []
        for part, stamps in zip(parts, times, strict=True):
            shape = part.data.shape
            if shape[: stamps.ndim] != stamps.shape:
                raise ValueError(f"times of shape {stamps.shape} have {subject} of shape {shape}")
            rows.append(part.data.reshape(stamps.size, math.prod(shape[stamps.ndim :])))
        if len({(part.dtype, each.shape[1]) for part, each in zip(parts, rows, strict=True)}) > 1:
            raise ValueError(f"the episodes' {subject} differ in type or in their columns")
        return Array(parts[0].dtype, _joined(rows))

    if stream.values is None:
        values = Array(DType.F32, np.empty((sum(counts), 0), np.float32))
    else:
        values = beside_times(stream.values, "values", _values)
    present = _within(stream.lengths, counts)
    if stream.valid is not None:
        present &= beside_times(stream.valid, "valid", _flags).data.all(axis=1)
    flat = _joined([each.reshape(-1).astype(kind, copy=False) for each in times])
    return Episodes(flat, values, _bounds(counts), listed or len(axes) == 2), present


def _is_listed(given: Any) -> bool:
    return isinstance(given, list | tuple) and len(given) > 0 and _numbers(given[0]).ndim > 0


def _within(lengths: Any, counts: Sequence[int]) -> Flags:
    if lengths is None:
        return np.ones(sum(counts), np.bool_)
    used = np.atleast_1d(_numbers(lengths))
    if used.dtype.kind not in "iu" or used.shape != (len(counts),):
        raise ValueError(f"lengths must be {len(counts)} integers, one for each episode")
    if (wrong := (used < 0) | (used > counts)).any():
        at = int(wrong.argmax())
        raise ValueError(f"episode {at} has {counts[at]} rows, and its length is {used[at]}")
    used = used.astype(np.int64)
    return np.repeat([True, False] * len(counts), np.column_stack([used, counts - used]).ravel())


def _numbers(given: Any) -> NDArray[Any]:
    if np.ma.isMaskedArray(given):
        raise TypeError("a masked array would lose its mask: give plain arrays, and valid=")
    if not is_tensor(given) or isinstance(given, list | tuple):
        return np.asarray(given)
    numbers: NDArray[Any] = given.detach().cpu().numpy()
    return numbers


def _values(given: Any) -> Array:
    torch: Any = sys.modules.get("torch")
    if is_tensor(given) and getattr(given, "dtype", None) is torch.bfloat16:
        return Array(DType.BF16, _numbers(given.detach().view(torch.uint16)))
    if isinstance(given, Array) and given.dtype is DType.BF16:
        return given
    data = given.data if isinstance(given, Array) else _numbers(given)
    if data.dtype not in _VALUE_TYPES:
        raise TypeError(f"values are {data.dtype}: give float32, float64, bfloat16 or float16")
    return Array(_VALUE_TYPES[data.dtype], data)


def _flags(given: Any) -> Array:
    if (data := _numbers(given)).dtype != np.bool_:
        raise TypeError(f"valid is {data.dtype}, and must be bool")
    return Array(DType.BOOL, data)


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _bounds(counts: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *counts], dtype=np.int64)
