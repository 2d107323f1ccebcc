"""The meaning of the primitives that combine many elements, where the order decides the bits."""

from __future__ import annotations

import numpy as np

from effects.errors import InvalidInput
from effects.graph import DType
from effects.graph.primitives import (
    EXACT_BOUND,
    PRODUCT_CHUNK,
    REDUCE_BLOCK,
    REDUCE_LANES,
    Pointwise,
    identity,
)
from interpreters.reference.elements import Data, canonical, pointwise
from interpreters.reference.fma import fma
from interpreters.refusal import Refusal


def _start(fold: Pointwise, shape: tuple[int, ...], like: Data) -> Data:
    return np.full(shape, identity(fold, DType(like.dtype.name)), like.dtype)


def reduce(fold: Pointwise, x: Data) -> Data:
    *outer, length = x.shape
    blocks = -(-length // REDUCE_BLOCK)
    rounds = -(-min(length, REDUCE_BLOCK) // REDUCE_LANES)
    padded = _start(fold, (*outer, blocks * rounds * REDUCE_LANES), x)
    padded[..., :length] = x
    terms = padded.reshape(*outer, blocks, rounds, REDUCE_LANES)
    lanes = _start(fold, (*outer, blocks, REDUCE_LANES), x)
    for position in range(rounds):
        lanes = pointwise(fold, lanes, terms[..., position, :])
    while lanes.shape[-1] > 1:
        lanes = pointwise(fold, *np.split(lanes, 2, axis=-1))
    return lanes[..., 0]


def scan(fold: Pointwise, x: Data) -> Data:
    result = np.empty_like(x)
    running = _start(fold, x.shape[:-1], x)
    for position in range(x.shape[-1]):
        running = result[..., position] = pointwise(fold, running, x[..., position])
    return result


def scatter(fold: Pointwise | None, base: Data, index: Data, updates: Data) -> Data:
    result = base.copy()
    for position in range(index.shape[1]):
        (batches,) = np.nonzero((index[:, position] >= 0) & (index[:, position] < base.shape[1]))
        rows, new = (batches, index[batches, position]), updates[batches, position]
        result[rows] = new if fold is None else pointwise(fold, result[rows], new)
    # A folding scatter counts as arithmetic on every element, whether an update reached it or not.
    return result if fold is None else canonical(result)


def product(left: Data, right: Data, used_rows: Data | None = None) -> Data:
    batch, rows, inner = left.shape
    total = np.zeros((batch, rows, right.shape[2]), left.dtype)
    used = slice(None) if used_rows is None else used_rows > 0
    for start in range(0, inner, PRODUCT_CHUNK):
        chain = np.zeros_like(total[used])
        for k in range(start, min(start + PRODUCT_CHUNK, inner)):
            chain = fma(left[used, :, k][:, :, None], right[used, k][:, None], chain)
        total[used] += chain
    if used_rows is not None:
        total[np.arange(rows) >= used_rows[:, None]] = 0
    return canonical(total)


def exact_product(
    chunk: int,
    left: Data,
    right: Data,
    left_scales: Data,
    right_scales: Data,
    used_rows: Data | None = None,
) -> Data:
    """Under the premise binary64 adds a chunk exactly, so the order of NumPy's sums is not seen."""
    batch, rows, inner = left.shape
    total = np.zeros((batch, rows, right.shape[2]), np.float32)
    used = np.full(batch, rows) if used_rows is None else used_rows
    is_used = np.arange(rows)[:, None] < used[:, None, None]
    for number, start in enumerate(range(0, inner, chunk)):
        down, whole_rows = _integers(left[:, :, start : start + chunk], 2)
        across, whole_columns = _integers(right[:, start : start + chunk], 1)
        scale = left_scales[:, :, number, None] * right_scales[:, None, number]
        is_exact = whole_rows & whole_columns & (np.abs(down) @ np.abs(across) < EXACT_BOUND)
        if not (is_exact | np.isnan(scale) | ~is_used).all():
            reason = f"chunk {number} does not hold integers whose products add up to under 2^24"
            raise Refusal(InvalidInput("an exact product", reason))
        total = fma((down @ across).astype(np.float32), scale, total)
    return canonical(np.where(is_used, total, np.float32(0)))


def _integers(x: Data, axis: int) -> tuple[Data, Data]:
    """The integers in `x`, with zeros for the rest, and whether it has no others along `axis`."""
    wide = x.astype(np.float64)
    is_integer = np.isfinite(wide) & (wide == np.rint(wide))
    return np.where(is_integer, wide, 0), np.asarray(is_integer.all(axis, keepdims=True))
