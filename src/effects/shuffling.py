"""The order of an epoch and the seeds of its samples, in integer arithmetic alone.

NumPy's and torch's own shuffles may change between releases, and need the whole order in memory.
"""

from __future__ import annotations

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 16


def derived_seed(*parts: int | str) -> int:
    """64 bits that depend on every part."""
    text = " ".join(map(str, parts))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def shuffled(positions: range, count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """What stands at `positions` in one epoch's permutation of `range(count)`.

    A Feistel network permutes a rectangle of at least `count` cells, and is applied again to
    whatever lands outside (Black and Rogaway, "Ciphers with arbitrary finite domains").
    """
    keys = [np.uint64(derived_seed("order", seed, epoch, turn)) for turn in range(_ROUNDS)]
    height = math.isqrt(count - 1) + 1
    width = -(-count // height)

    def permuted(cells: NDArray[np.uint64]) -> NDArray[np.uint64]:
        rows, columns = np.divmod(cells, np.uint64(width))
        for down, across in zip(keys[::2], keys[1::2], strict=True):
            rows = _shifted(rows, columns + down, height)
            columns = _shifted(columns, rows + across, width)
        return np.asarray(rows * np.uint64(width) + columns)

    cells = permuted(np.arange(positions.start, positions.stop, dtype=np.uint64))
    while (outside := np.flatnonzero(cells >= count)).size:
        cells[outside] = permuted(cells[outside])
    return cells.astype(np.int64)


def _shifted(x: NDArray[np.uint64], by: NDArray[np.uint64], extent: int) -> NDArray[np.uint64]:
    """`x` plus a hash of `by`, modulo `extent`. The multipliers are SplitMix64's."""
    mixed = (by ^ (by >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    moved = x + ((mixed >> 32) * np.uint64(extent) >> 32)
    return np.asarray(np.minimum(moved, moved - np.uint64(extent)))  # the other one wraps round
