"""Folds, scans and products: the primitives in which the order of the terms decides the bits."""

from __future__ import annotations

import itertools

import numpy as np

from effects.arrays import Array
from effects.graph import DType, Shape, Value, ops
from effects.graph.primitives import FOLDS, Pointwise
from effects.layers import mxfp4
from spectralmc.checks.proof.case import Given
from spectralmc.checks.proof.inputs import FLOATS, among_corners, bias, floats, patterns

_INNER = 261
"""One whole chunk of a product, and a ragged one."""

PRODUCT_SHAPES: dict[DType, list[tuple[int, int, int, int]]] = {
    DType.F32: [
        (2, 3, 37, 2 * _INNER + 2),
        (2, 13, 3, 2 * _INNER),
        (1, 13, 7, _INNER),
        (1, 13, 11, _INNER),
        (2, 53, 19, 3 * _INNER),
        (3, 133, 67, _INNER),
        (100, 13, 67, _INNER),
        (132, 29, 101, _INNER),
        (100, 37, 35, _INNER),
        (132, 37, 67, _INNER),
        (132, 101, 67, _INNER),
    ],
    DType.F64: [
        (1, 2, 19, _INNER),
        (2, 13, 2, 2 * _INNER),
        (1, 13, 3, _INNER),
        (1, 13, 5, _INNER),
        (1, 13, 11, _INNER),
        (2, 53, 19, 3 * _INNER),
        (1, 1021, 131, _INNER),
    ],
}
"""Batch, rows, columns and inner extent.

The columns select each number of vectors in a CPU's tile, for each vector width. The large batches
select each GPU tiling, with whole and ragged tiles, at little cost.
"""


def _terms(fold: Pointwise, dtype: DType, shape: Shape) -> Array:
    if dtype.is_integer:
        words = patterns("terms", dtype, shape).data
        # A product of even numbers would soon be zero.
        return Array(dtype, words | 1 if fold is Pointwise.MULTIPLY else words)
    if fold is Pointwise.MULTIPLY:
        return Array(dtype, 1 + floats("factors", dtype, shape, -8, -4).data)
    return floats("terms", dtype, shape, -10, 10)


def _each_fold() -> list[tuple[Pointwise, DType]]:
    """Each fold on each float type and two integer types, and one on each other type."""
    main = (*FLOATS, DType.I32, DType.U64)
    folds = sorted(FOLDS, key=lambda fold: fold.value)
    others = [dtype for dtype in DType if dtype.is_integer and dtype not in main]
    return [*itertools.product(folds, main), *zip(itertools.cycle(folds), others, strict=False)]


def folds(given: Given) -> dict[str, Value]:
    results = {}
    for fold, dtype in _each_fold():
        x = given(_terms(fold, dtype, (37, 301)))
        results[f"{dtype} {fold.value} along rows"] = ops.reduce(fold, x, 1)
        results[f"{dtype} {fold.value} down columns"] = ops.reduce(fold, x, 0)
    for dtype in FLOATS:
        x = given(floats("blocks", dtype, (2100, 19), -10, 10))
        results[f"{dtype} sum of blocks down columns"] = ops.reduce_sum(x, 0)
        results[f"{dtype} sum of blocks"] = ops.reduce_sum(x)
        rare = given(among_corners("folded", dtype, (1003, 3)))
        for fold in FOLDS:
            results[f"{dtype} {fold.value} of corners"] = ops.reduce(fold, rare, 1)
    many = given(floats("many", DType.F32, ((1 << 20) + 1500,), -10, 10))
    results["float32 sum on three levels"] = ops.reduce_sum(many)
    # A short sum uses only some of the tree's lanes.
    for length in 1, 2, 7, 13, 32:
        along = ops.view(many, (67, length), (length, 1))
        down = ops.view(many, (length, 67), (67, 1))
        results[f"float32 sum of {length} along rows"] = ops.reduce_sum(along, 1)
        results[f"float32 sum of {length} down columns"] = ops.reduce_sum(down, 0)
    ties = given(among_corners("ties", DType.F32, (203, 11)))
    return results | {"argmax": ops.argmax(ties, 1), "argmin": ops.argmin(ties, 1)}


def rows(given: Given) -> dict[str, Value]:
    """Folds and pointwise work on the same rows, which become the phases of one kernel."""
    results = {}
    for shape in (128, 10), (35, 300), (12, 4100), (1024, 36):
        x = given(floats("rows", DType.F32, shape, -3, 3))
        lowered = x - ops.reduce_max(x, 1, keepdims=True)
        spread = ops.sqrt(ops.mean(lowered * lowered, 1, keepdims=True))
        shares = lowered / spread
        results[f"{shape[0]} of {shape[1]}"] = shares / ops.reduce_sum(shares, 1, keepdims=True)
    # Results that are kept pass from phase to phase through the device's memory.
    for shape in (1, 300), (64, 768):
        x = given(floats("kept", DType.F32, shape, -3, 3))
        mean = ops.mean(x, 1, keepdims=True)
        spread = ops.sqrt(ops.mean((x - mean) * (x - mean), 1, keepdims=True))
        kept = {"mean": mean, "spread": spread, "normalised": (x - mean) / spread}
        results |= {f"{name} of {shape[0]} rows": value for name, value in kept.items()}
    return results


def scans(given: Given) -> dict[str, Value]:
    results = {}
    for fold, dtype in _each_fold():
        x = given(_terms(fold, dtype, (41, 37)))
        results[f"{dtype} {fold.value}"] = ops.scan(fold, x, 0)
    for dtype in FLOATS:
        x = given(floats("long", dtype, (700,), -10, 10))
        results[f"{dtype} add over blocks"] = ops.scan(Pointwise.ADD, x, 0)
    rare = given(among_corners("scanned", DType.F32, (203, 4)))
    return results | {f"float32 {fold.value} of corners": ops.scan(fold, rare, 1) for fold in FOLDS}


def layouts(given: Given, array: Array) -> dict[str, Value]:
    """The same matrices, held by rows and by columns."""
    flipped = Array(array.dtype, np.ascontiguousarray(array.data.swapaxes(1, 2)))
    return {"rows": given(array), "columns": ops.transpose(given(flipped))}


def tiled_products(dtype: DType, given: Given) -> dict[str, Value]:
    results = {}
    for batch, rows, columns, inner in PRODUCT_SHAPES[dtype]:
        lefts = layouts(given, floats("left", dtype, (batch, rows, inner)))
        rights = layouts(given, floats("right", dtype, (batch, inner, columns)))
        for left, right in itertools.product(lefts, rights):
            name = f"{batch} of {rows}x{inner}x{columns}, {left} by {right}"
            results[name] = ops.matmul(lefts[left], rights[right])
    return results


def unusual_products(given: Given) -> dict[str, Value]:
    def product(dtype: DType, rows: int, inner: int, columns: int, *exponents: int) -> Value:
        left = given(floats("left", dtype, (rows, inner), *exponents))
        return ops.matmul(left, given(floats("right", dtype, (inner, columns), *exponents)))

    results = {}
    for dtype in FLOATS:
        left, right = (given(among_corners(name, dtype, (67, 2))) for name in "ab")
        results[f"{dtype} corners"] = ops.matmul(left, ops.transpose(right))
        root = -(bias(dtype) + 12) // 2
        results[f"{dtype} underflowing"] = product(dtype, 5, 19, 7, root - 12, root)
        # Operands whose elements lie apart in memory, as a convolution's windows do.
        spread = given(floats("spread", dtype, (67 * 67 * 2,)))
        by_rows, by_columns = (ops.view(spread, (67, 67), each) for each in [(134, 2), (2, 134)])
        results[f"{dtype} strided along the inner axis"] = ops.matmul(by_rows, by_columns)
        results[f"{dtype} strided across it"] = ops.matmul(by_columns, by_rows)
        results[f"{dtype} chunks side by side"] = product(dtype, 133, 1100, 35)
    windows = ops.view(
        given(floats("image", DType.F32, (5, 3, 9, 9))), (5, 3, 3, 3, 7, 7), (243, 9, 1, 81, 9, 1)
    )
    windows = ops.reshape(windows, (45, 147))
    results["windows"] = ops.matmul(given(floats("filters", DType.F32, (19, 45))), windows)
    results["windows, transposed"] = ops.matmul(windows, ops.transpose(windows))
    half = given(floats("half", DType.BF16, (512, 64))).astype(DType.F32)
    layer = ops.matmul(given(floats("x", DType.F32, (64, 512))) * 0.3, half)
    return results | {
        "whole tiles, fused before and after": ops.maximum(layer + ops.narrow(half, 0, 0, 1), 0),
        "many blocks and whole large tiles": product(DType.F32, 1280, 16, 1280),
        "one row": product(DType.F32, 1, 1100, 70),
        "one column": product(DType.F32, 70, 1100, 1),
    }


def sparing_products(given: Given) -> dict[str, Value]:
    """Products of few rows, of only some of their rows, and with weights that they unpack."""

    def numbers(*values: int) -> Value:
        return given(Array.of(values, DType.I32))

    results = {}
    for dtype in FLOATS:
        for rows, inner, columns in (1, 96, 260), (3, 2848, 44):
            left = given(floats("left", dtype, (2, rows, inner)))
            right = given(floats("right", dtype, (2, inner, columns)))
            results[f"{dtype} {rows} streamed"] = ops.matmul(left, right, numbers(2, 0))
    for rows, inner in (53, 40), (13, 800):
        left = given(floats("left", DType.F32, (4, rows, inner)))
        right = given(floats("right", DType.F32, (4, inner, 19)))
        results[f"some of {rows} rows"] = ops.matmul(left, right, numbers(-1, 7, 49, 99))
    words = given(patterns("words", DType.U32, (3, 36, 68)))
    scales = (given(patterns("scales", DType.U8, (3, 9, 68))) & 7) + 120
    for rows in 1, 21:
        experts = numbers(2, 0, rows % 3, 1)
        weights = mxfp4.widened(ops.take(words, experts), ops.take(scales, experts))
        left = given(floats("left", DType.F32, (4, rows, 288)))
        results[f"{rows} by four-bit weights"] = ops.matmul(left, weights, numbers(1, 20, 0, 3))
    return results
