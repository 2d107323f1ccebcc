"""The kernels that a GPU chooses only for much work. Most of each batch is unused, to save time."""

from __future__ import annotations

import itertools

import numpy as np

from effects.arrays import Array
from effects.contracts.matrix_1 import inference
from effects.graph import DType, Value, ops
from spectralmc.checks.proof.case import Given
from spectralmc.checks.proof.exact_products import grid_product
from spectralmc.checks.proof.inputs import floats, patterns
from spectralmc.checks.proof.orders import layouts

_EVERY_LAYOUT = (
    (396, 29, 67, 261),
    (396, 53, 67, 261),
    (396, 67, 53, 261),
    (264, 67, 67, 261),
    (300, 37, 67, 261),
    (300, 67, 35, 261),
)
_RELAYED = 133, 101, 101, 1290
"""Batch, rows, columns and inner extent."""


def products(given: Given) -> dict[str, Value]:
    results = {}
    for shape in *_EVERY_LAYOUT, _RELAYED:
        batch, rows, columns, inner = shape
        lefts = layouts(given, floats("left", DType.F32, (1, rows, inner)))
        rights = layouts(given, floats("right", DType.F32, (1, inner, columns)))
        used = np.zeros(batch, np.int32)
        used[[0, batch // 2, -1]] = 5, rows - 1, rows
        pairs = [("rows", "rows")] if shape == _RELAYED else itertools.product(lefts, rights)
        for left, right in pairs:
            results[f"{batch} of {rows}x{inner}x{columns}, {left} by {right}"] = ops.matmul(
                ops.broadcast(lefts[left], (batch, rows, inner)),
                ops.broadcast(rights[right], (batch, inner, columns)),
                given(Array.of(used)),
            )
    return results


def experts(given: Given) -> dict[str, Value]:
    words = given(patterns("words", DType.U32, (2, 64, 512)))
    scales = (given(patterns("scales", DType.U8, (2, 16, 512))) & 7) + 120
    factors = given(Array.of(np.full((2, 1, 512), 24), DType.F32))
    return {
        "unpacked": inference.packed_integers(words, scales, factors),
        "short tiles": grid_product(given, (130, 40, 104, 72), 64, "kx"),
    }
