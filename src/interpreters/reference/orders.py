"""The meaning of the primitives that combine many elements, where the order decides the bits."""

from __future__ import annotations

import numpy as np

from effects.graph import DType
from effects.graph.primitives import PRODUCT_CHUNK, REDUCE_BLOCK, REDUCE_LANES, Pointwise, identity
from interpreters.reference.elements import Data, canonical, pointwise
from interpreters.reference.fma import fma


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
    for start in range(0, inner, PRODUCT_CHUNK):
        chain = np.zeros_like(total)
        for k in range(start, min(start + PRODUCT_CHUNK, inner)):
            chain = fma(left[:, :, k, None], right[:, None, k, :], chain)
        total = total + chain
    if used_rows is not None:
        total[np.arange(rows) >= used_rows[:, None]] = 0
    return canonical(total)
