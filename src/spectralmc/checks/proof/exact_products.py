"""Exact products: each kernel's tiles and layouts, sums at the bound, and corners of the scales."""

from __future__ import annotations

import math

import numpy as np

from effects.arrays import Array
from effects.graph import DType, Shape, Value, ops
from effects.graph.primitives import EXACT_BOUND, ExactProduct
from effects.graph.value import apply
from spectralmc.checks.proof.case import Given
from spectralmc.checks.proof.inputs import among_corners, corners, floats, integers, patterns
from spectralmc.checks.proof.orders import layouts

_EACH_LAYOUT = "kk", "kx", "xk", "xx"

_SHAPES: list[tuple[tuple[int, int, int, int], int, tuple[str, ...]]] = [
    ((2, 72, 88, 584), 256, _EACH_LAYOUT),
    ((66, 232, 120, 136), 64, _EACH_LAYOUT),
    ((2, 75, 45, 139), 64, _EACH_LAYOUT),
    ((9, 1864, 184, 200), 128, ("kk",)),
    ((40, 136, 152, 72), 64, ("kk",)),
    ((130, 40, 104, 72), 64, ("kk",)),
    ((1, 3, 203, 1100), 512, ("kk", "kx")),
    ((1, 2, 40, 200), 128, ("kx",)),
    ((2, 1, 45, 5128), 512, ("kk",)),
    ((1, 4, 44, 2184), 192, ("kk", "kx")),
    ((3, 3, 36, 56), 64, ("kk", "kx")),
]
"""Batch, rows, columns and inner extent; the chunk; and which axis of each operand is dense."""

_ROUNDED = [
    (37, 1024, 512, "rows"),
    (37, 1024, 512, "columns"),
    (132, 400, 256, "columns"),
    (70, 80, 80, "columns"),
    (67, 384, 192, "rows"),
]
"""Rows, inner extent, chunk, and how the matrix is held."""


def _grid(label: str, shape: Shape, chunk: int) -> Array:
    """Integers of which no chunk can pass the bound."""
    largest = math.isqrt((EXACT_BOUND - 1) // chunk)
    return Array(DType.F16, integers(label, DType.I32, shape, -largest, largest).data.astype("f2"))


def _scaled(given: Given, left: Value, right: Value, chunk: int, *used_rows: Value) -> Value:
    (batch, rows, inner), columns = left.shape, right.shape[2]
    chunks = -(-inner // chunk)
    down = given(floats("left scales", DType.F32, (batch, rows, chunks)))
    across = ops.transpose(given(floats("right scales", DType.F32, (batch, columns, chunks))))
    return apply(ExactProduct(chunk), left, right, down, across, *used_rows)


def grid_product(given: Given, shape: Shape, chunk: int, layout: str, *used_rows: Value) -> Value:
    batch, rows, columns, inner = shape
    lefts = layouts(given, _grid("left", (batch, rows, inner), chunk))
    rights = layouts(given, _grid("right", (batch, inner, columns), chunk))
    left = lefts["rows" if layout[0] == "k" else "columns"]
    right = rights["columns" if layout[1] == "k" else "rows"]
    return _scaled(given, left, right, chunk, *used_rows)


def tiled_products(given: Given) -> dict[str, Value]:
    return {
        "{} of {}x{}x{}, ".format(*shape) + layout: grid_product(given, shape, chunk, layout)
        for shape, chunk, each in _SHAPES
        for layout in each
    }


def _at_the_bound(given: Given) -> Value:
    """Each row against itself adds up to 2^24 - 1, and against its like cancels to almost 0."""
    chunk, rows = 256, 64
    sizes = integers("sizes", DType.I32, (rows, chunk), 0, 255).data
    sizes[::2, 8:] %= 2  # one huge term among tiny ones, which a short adder would lose
    for number, row in enumerate(sizes):
        row[:8] = 0
        for place in range(8):
            root = math.isqrt(EXACT_BOUND - 1 - int(row @ row))
            row[place] = root - root % 2 * (root > 2048)
        sizes[number] = np.roll(row, 37 * number)
    signs = 1 - 2 * integers("signs", DType.I32, sizes.shape, 0, 1).data
    x = given(Array(DType.F16, np.concatenate([sizes, -sizes, sizes * signs])[None].astype("f2")))
    ones = given(Array(DType.F32, np.ones((1, 3 * rows, 1), np.float32)))
    return apply(ExactProduct(chunk), x, ops.transpose(x), ones, ops.transpose(ones))


def _corner_scales(given: Given) -> Value:
    """Under a NaN scale, a chunk may hold anything."""
    scales = among_corners("exact scales", DType.F32, (1, 200, 2))
    whole = _grid("cornered", (1, 200, 128), 64).data
    whole[0, ::5] *= np.float16(0)
    anything = patterns("anything", DType.F16, whole.shape).data
    x = given(Array(DType.F16, np.where(np.isnan(scales.data).repeat(64, 2), anything, whole)))
    down = given(scales)
    return apply(ExactProduct(64), x, ops.transpose(x), down, ops.transpose(down))


def rounded(x: Value) -> tuple[Value, Value]:
    """Chunks along the last axis, as integers and scales, by two folds that are free of order."""
    unit = ops.reduce_max(abs(x), -1, keepdims=True) / 64
    coarse = (x / unit).astype(DType.I32)
    squares = ops.reduce_sum(coarse * coarse, -1, keepdims=True)
    scale = unit * ops.sqrt(squares.astype(DType.F32)) / 2048
    return ops.round_even(x / scale).astype(DType.F16), scale


def roundings(given: Given) -> dict[str, Value]:
    """Folds and narrowing that become one pass over each chunk, however it lies in memory."""
    results: dict[str, Value] = {}
    for rows, inner, chunk, name in _ROUNDED:
        x = layouts(given, floats("rounded", DType.F32, (1, rows, inner), -9, 9))[name]
        padded = ops.pad(x, [(0, 0), (0, 0), (0, -inner % chunk)])
        whole, scales = rounded(ops.reshape(padded, (rows, -1, chunk)))
        label = f"{rows} of {inner} in chunks of {chunk}, by {name}"
        results |= {f"integers, {label}": whole, f"scales, {label}": scales}
    x = given(floats("multiplied", DType.F32, (1, 72, 256)))
    whole, scales = rounded(x * x - 1)
    operands = whole, ops.transpose(whole), scales, ops.transpose(scales)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32).view(np.uint32)
    # Each float16, the tie above it, and that tie's neighbours.
    near = halves[:, None] + np.array([0, 0xFFF, 0x1000, 0x1001], np.uint32)
    near[np.isnan(halves.view(np.float32))] = 0x7FC0_1234  # NumPy's NaNs vary with the machine
    tiny = floats("narrowed", DType.F32, (4096,), -27, -13)
    return results | {
        "rounded and multiplied": apply(ExactProduct(256), *operands),
        "narrowed about ties": given(Array(DType.F32, near.view(np.float32))).astype(DType.F16),
        "narrowed to subnormals": given(tiny).astype(DType.F16),
        "narrowed corners": given(corners(DType.F32)).astype(DType.F16),
    }


def unusual_products(given: Given) -> dict[str, Value]:
    def numbers(*values: int) -> Value:
        return given(Array.of(values, DType.I32))

    experts = ops.take(given(_grid("experts", (3, 136, 192), 192)), numbers(2, 0, 7, 1))
    tokens = given(_grid("tokens", (4, 136, 192), 192))
    routed = _scaled(given, tokens, ops.transpose(experts), 192, numbers(70, 0, 999, 1))
    spread = given(_grid("spread", (67 * 67 * 2,), 64))
    strided = ops.view(spread, (1, 67, 67), (0, 134, 2))
    layer = grid_product(given, (1, 136, 72, 1024), 1024, "kk")
    choice = grid_product(given, (1, 70, 36, 64), 64, "kk").bitcast(DType.I32) & 7
    activated = ops.maximum(layer + given(floats("bias", DType.F32, (72,), 10, 20)), 0)
    return {
        "at the bound": _at_the_bound(given),
        "corner scales": _corner_scales(given),
        "some rows, by chosen matrices": routed,
        "strided": _scaled(given, strided, ops.transpose(strided), 64),
        "long": grid_product(given, (2, 19, 40, 33 * 64 + 8), 64, "kx"),
        "fused after": activated,
        "with a residual": layer + given(floats("residual", DType.F32, layer.shape, 10, 20)),
        "choosing from a table": ops.gather(given(floats("table", DType.F32, (8,))), choice),
        "fused after, as signs": activated > 0,
    }
