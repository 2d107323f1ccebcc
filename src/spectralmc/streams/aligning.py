"""The programs: `align` gives its result on the host, and `stage` leaves it to the device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from effects.arrays import Array, digest
from effects.compute import ComputeError, Place, Resident, TransferError
from effects.devices import Pageable
from effects.errors import InvalidInput, OutOfMemory
from effects.graph import Graph
from effects.program import Steps, fail, program
from spectralmc.graphs import evaluate
from spectralmc.streams.batch import Batch, batch_of, bucket, sources_of
from spectralmc.streams.episodes import is_tensor
from spectralmc.streams.grids import Rate
from spectralmc.streams.resampling import result_type
from spectralmc.streams.stream import Stream
from spectralmc.streams.times import Flags, Times

Streams: TypeAlias = Stream | Sequence[Stream] | Mapping[str, Stream]
AlignError: TypeAlias = InvalidInput | TransferError | ComputeError

FEWEST_ROWS = 64
WINDOW_ROWS = 1 << 18
"""Longer episodes go in windows, which bounds the device's memory and the depth of a search."""


@final
@frozen(eq=False)
class Aligned:
    """NumPy arrays, or torch tensors if any values were. The episodes' axis is as in the input."""

    times: Any
    """`[episodes, rows]`, in int64 nanoseconds."""
    values: Any
    """`[episodes, rows, columns]`: each stream's columns in turn. Invalid ones are zero."""
    valid: Any
    """`[episodes, rows, streams]`."""
    lengths: Any
    """`[episodes]`. Later rows are padding: invalid, and zero."""
    _arrays: Mapping[str, Array] = field(repr=False, alias="arrays")

    @property
    def digest(self) -> str:
        return digest(self._arrays)


@final
@frozen(eq=False)
class Staged:
    """`Infer(graph, (inputs,))` gives the values and the mask, on the device."""

    graph: Graph = field(repr=False)
    inputs: Resident
    times: Times
    lengths: NDArray[np.int64]


@program
def align(
    streams: Streams, times: Any = None, *, rate: Rate | None = None, lengths: Any = None
) -> Steps[Aligned, AlignError]:
    """Resample at `times`, or at `rate` from the latest first stamp to the earliest last one.

    `times` and `lengths` are as in a `Stream`. One row of times serves every episode.
    """
    named = yield from _named(streams)
    batch = yield from batch_of((yield from sources_of(named)), times, rate, lengths)
    values, valid = yield from resampled(batch)
    arrays = {
        "times": Array.of(batch.times),
        "values": values,
        "valid": Array.of(valid),
        "lengths": Array.of(batch.lengths),
    }
    if not batch.batched:
        arrays = {name: Array(each.dtype, each.data[0, ...]) for name, each in arrays.items()}
    as_tensors = any(is_tensor(stream.values) for stream in named.values())
    given = {name: _tensor(each) if as_tensors else each.data for name, each in arrays.items()}
    return Aligned(**given, arrays=arrays)


@program
def stage(
    streams: Streams,
    times: Any = None,
    *,
    rate: Rate | None = None,
    lengths: Any = None,
    names: tuple[str, str] = ("argument/0", "argument/1"),
) -> Steps[Staged, AlignError]:
    """Check and place the work of `align`, for a result that stays on the device.

    The values and the mask get `names`: by default, those of a captured function's first two
    arguments. They have the shape of `times`; a `rate` or a list is padded to one of few lengths.
    """
    if len(names) != 2 or names[0] == names[1]:
        yield from fail(InvalidInput("names", f"expected two different names, received {names}"))
    sources = yield from sources_of((yield from _named(streams)))
    batch = yield from batch_of(sources, times, rate, lengths)
    episodes, rows = batch.times.shape
    if not hasattr(times, "shape") or not rows:
        rows = bucket(rows, FEWEST_ROWS)
    shape = (episodes, rows) if batch.batched else (rows,)
    graph, inputs = batch.packed(shape, (names[0], names[1]))
    placed = yield from Place(inputs)
    padded = inputs["times"].data.reshape(shape)
    return Staged(graph, placed, padded, batch.lengths.reshape(shape[:-1]))


@program
def resampled(batch: Batch) -> Steps[tuple[Array, Flags], AlignError]:
    """The values `[episodes, rows, columns]`, and the mask `[episodes, rows, streams]`."""
    given = [source.episodes.values for source in batch.sources]
    dtype = result_type([each.dtype for each in given])
    episodes, rows = batch.times.shape
    columns = sum(each.data.shape[1] for each in given)
    try:
        values = np.empty((episodes, rows, columns), dtype.numpy)
        valid = np.empty((episodes, rows, len(given)), np.bool_)
    except MemoryError:
        yield from fail(OutOfMemory(Pageable(), episodes * rows * columns * dtype.size))
    shape = (bucket(episodes), min(bucket(rows, FEWEST_ROWS), WINDOW_ROWS))
    for number, window in enumerate(batch.windows(WINDOW_ROWS)):
        found = yield from evaluate(*window.packed(shape, ("values", "valid")))
        start, count = number * WINDOW_ROWS, window.times.shape[1]
        for whole, name in (values, "values"), (valid, "valid"):
            whole[:, start : start + count] = found[name].data[:episodes, :count]
    return Array(dtype, values), valid


@program
def _named(streams: Streams) -> Steps[Mapping[str, Stream], InvalidInput]:
    if isinstance(streams, Mapping):
        named = dict(streams)
    else:
        listed = streams if isinstance(streams, Sequence) else [streams]
        named = {str(number): stream for number, stream in enumerate(listed)}
    for name, stream in named.items():
        if not isinstance(stream, Stream):
            reason = f"expected a Stream, received {type(stream).__name__}"
            yield from fail(InvalidInput(f"stream {name}", reason))
    return named


def _tensor(array: Array) -> Any:
    import torch

    return torch.from_numpy(array.data).view(getattr(torch, array.dtype.value))
