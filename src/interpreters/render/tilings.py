"""How a GPU cuts up a product. Every choice gives the same bits, so an estimate of time decides."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, final

from attrs import frozen

from effects.graph import DType
from effects.graph.primitives import PRODUCT_CHUNK

# The estimates are in cycles of one processor, and were fitted to the times that an H200 took for
# 167 products, each cut up in a dozen ways. They choose for every GPU: with a device's own count of
# processors, the proof suite would miss some of its tilings.
PROCESSORS = 132
_FMAS_A_CYCLE = 128
_STEPS_TO_STORE = 20
_FETCH_LATENCY = 700
_LAUNCH = 4300
_BYTES_A_CYCLE = 1050

_MOST_PARTIAL_BYTES = 256 << 20
_FEWEST_IN_A_ROUND = 8
_MOST_LEGS = 16
_HANDING_ON = 0.3
"""What a launch of a relay costs, in chunks."""


class Reading(NamedTuple):
    """What an element of each operand costs beyond a wide load, in multiply-adds."""

    left: float = 0
    right: float = 0


@final
@frozen
class Tiling:
    """A block computes `rows` by `columns` of a product, `depth` inner steps at a time."""

    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    efficiency: float
    """The measured share of the peak rate, when there is work for every processor."""
    alone: float
    """The share of that which a lone block reaches, with no other to hide its waits."""
    resident: int
    """The blocks that a processor holds."""
    limits_registers: bool = True
    """Whether the compiler must be told so."""
    totals_in_memory: bool = False

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}" + "/parked" * self.totals_in_memory

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    def tiles(self, batch: int, rows: int, columns: int) -> int:
        return batch * -(-rows // self.rows) * -(-columns // self.columns)

    def cycles(self, tiles: int, inner: int, reading: Reading) -> float:
        stages = -(-inner // self.depth)
        each = -(-tiles // PROCESSORS)
        last = each % self.resident
        starved = min(1, 0.5 + last * (self.alone - 0.5))
        step = self.rows * self.columns / self.efficiency
        step += self.rows * reading.left + self.columns * reading.right
        work = (each - last + last / starved) * step * (stages * self.depth + _STEPS_TO_STORE)
        return max(work / _FMAS_A_CYCLE, stages * _FETCH_LATENCY)


_SMALL, _TINY = (
    Tiling(64, 64, 16, 8, 4, 0.7, 0.69, 4),
    Tiling(32, 32, 32, 4, 4, 0.52, 0.6, 8, False),
)

TILINGS = {
    DType.F32: (
        Tiling(128, 128, 16, 8, 8, 0.76, 0.89, 2, totals_in_memory=True),
        Tiling(128, 64, 16, 8, 8, 0.75, 0.7, 3, totals_in_memory=True),
        Tiling(64, 128, 16, 8, 8, 0.75, 0.85, 2, False),
        Tiling(64, 128, 16, 8, 8, 0.755, 0.7, 3, totals_in_memory=True),
        Tiling(48, 128, 32, 12, 4, 0.66, 0.67, 3, totals_in_memory=True),
        Tiling(128, 48, 32, 4, 12, 0.63, 0.7, 3, totals_in_memory=True),
        _SMALL,
        Tiling(32, 128, 32, 8, 4, 0.63, 0.7, 3),
        Tiling(128, 32, 32, 8, 4, 0.65, 0.7, 3),
        _TINY,
        Tiling(16, 128, 32, 4, 4, 0.48, 0.7, 4, False),
        Tiling(16, 16, 64, 1, 1, 0.12, 0.9, 8, False),
    ),
    DType.F64: (
        Tiling(64, 64, 8, 4, 4, 0.25, 0.9, 2, False),
        Tiling(16, 16, 32, 1, 1, 0.06, 0.9, 8, False),
    ),
}
"""Each fits the 48 KiB of shared memory that every target has."""

EXACT_TILINGS = _SMALL, _TINY
"""For exact products on a GPU without matrix units."""


class Way(Enum):
    WHOLE = "whole"
    """A block computes a tile."""
    SPLIT = "split"
    """Each chunk gets its own blocks, and the chunks are added in order afterwards."""
    RELAYED = "relayed"
    """Blocks hand a tile's totals on, so that every launch fills each processor equally."""


class Relay(NamedTuple):
    leg: int
    """The chunks that one block takes."""
    phases: tuple[int, ...]
    """The blocks of each launch."""


def relay(tiling: Tiling, tiles: int, chunks: int, processors: int) -> Relay:
    wave = min(tiles // processors, tiling.resident) * processors or tiles

    def blocks(leg: int) -> int:
        return tiles * -(-chunks // leg)

    legs = {-(-chunks // count) for count in range(2, min(chunks, _MOST_LEGS) + 1)}
    leg = min(sorted(legs), key=lambda leg: -(-blocks(leg) // wave) * (leg + _HANDING_ON))
    full, rest = divmod(blocks(leg), wave)
    return Relay(leg, (wave,) * full + (rest,) * bool(rest))


def split_rounds(chunks: int, result_bytes: int) -> tuple[int, int]:
    """How many rounds keep a split product's sums within their memory, and the chunks in each."""
    rounds = -(-chunks // max(_MOST_PARTIAL_BYTES // result_bytes, 1))
    return rounds, -(-chunks // rounds)


def choose_exact(batch: int, rows: int, columns: int, inner: int) -> Tiling:
    return min(
        EXACT_TILINGS, key=lambda t: t.cycles(t.tiles(batch, rows, columns), inner, Reading())
    )


def choose(
    dtype: DType,
    batch: int,
    rows: int,
    columns: int,
    inner: int,
    reading: Reading,
    *,
    is_packed: bool = False,
) -> tuple[Tiling, Way]:
    """If the right operand `is_packed`, only a wide tile gives each thread whole words of it."""
    chunks = -(-inner // PRODUCT_CHUNK)
    result_bytes = batch * rows * columns * dtype.size
    rounds, together = split_rounds(chunks, result_bytes)
    estimates: dict[tuple[Tiling, Way], float] = {}
    for tiling in TILINGS[dtype]:
        if is_packed and tiling.rows > tiling.columns:
            continue
        tiles = tiling.tiles(batch, rows, columns)
        estimates[tiling, Way.WHOLE] = tiling.cycles(tiles, inner, reading)
        if chunks > 1 and (rounds == 1 or together >= _FEWEST_IN_A_ROUND):
            adding = chunks * (result_bytes / _BYTES_A_CYCLE + _FETCH_LATENCY / 16)
            multiplying = tiling.cycles(tiles * chunks, PRODUCT_CHUNK, reading)
            estimates[tiling, Way.SPLIT] = multiplying + adding + (2 * rounds - 1) * _LAUNCH
        # A leg starts by waiting for memory, which only large tiles and many threads make up for.
        is_large = tiling.thread_rows * tiling.thread_columns >= 64
        is_full = tiles // PROCESSORS * tiling.threads >= 256
        if is_large and is_full and chunks > 3 and tiles < 7 * PROCESSORS:
            leg, phases = relay(tiling, tiles, chunks, PROCESSORS)
            legs = sum(tiling.cycles(each, leg * PRODUCT_CHUNK, reading) for each in phases)
            estimates[tiling, Way.RELAYED] = legs + (len(phases) - 1) * _LAUNCH
    return min(estimates, key=estimates.__getitem__)
