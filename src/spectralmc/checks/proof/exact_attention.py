"""Attention under `matrix-1`, in both passes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from attrs import evolve

from effects.arrays import Array
from effects.contracts import named
from effects.contracts.matrix_1 import MATRIX_1
from effects.graph import DType, Graph, Value, ops
from effects.layers.attention import AttentionOperands
from spectralmc.checks.proof.case import Given
from spectralmc.checks.proof.inputs import corners, floats, integers


def sweeps(given: Given) -> dict[str, Value]:
    problems = {"causal": _causal(given), "masked": _masked(given), "wide": _wide(given)}
    results: dict[str, Value] = {}
    for label, (operands, gradient) in problems.items():
        result = named.attention(operands)
        found = [result, *named.attention_gradients(operands, result, gradient)[:3]]
        names = (f"{label}, {name}" for name in ("result", "query", "key", "value"))
        results |= dict(zip(names, found, strict=True))
    return Graph.of(results).under(MATRIX_1).apply({})


def few_queries(given: Given) -> dict[str, Value]:
    """A GPU takes several blocks of keys at once for these, and the longest in two rounds."""
    masked = _masked(given)[0]
    long, short = ([*map(given, _rows(*x))] for x in ((1, 2, 1100, 64, 128), (2, 3, 70, 72, 8)))
    fewer: dict[str, Any] = {
        name: ops.narrow(getattr(masked, name), -2, 9, 4)
        for name in ("query", "visible", "bias", "dropout")
    }
    problems = {
        "long": AttentionOperands(long[0], long[1], long[2], 4.0, visible=ops.iota(1100) >= 130),
        "causal": AttentionOperands(short[0], short[1], short[2], 0.1, causal=True),
        "masked": evolve(masked, **fewer),
    }
    results = {label: named.attention(operands) for label, operands in problems.items()}
    return Graph.of(results).under(MATRIX_1).apply({})


def _rows(heads: int, queries: int, keys: int, scored: int, wide: int) -> list[Array]:
    """The query, the key, and the value and gradient with heavy tails."""
    return [
        floats("queries", DType.F32, (heads, queries, scored)),
        floats("keys", DType.F32, (heads, keys, scored)),
        floats("values", DType.F32, (heads, keys, wide), -20, 10),
        floats("gradients", DType.F32, (heads, queries, wide), -20, 10),
    ]


def _causal(given: Given) -> tuple[AttentionOperands, Value]:
    """In the first head, equal weights meet the largest integers, so sums are at their bound."""
    rows = _rows(2, 200, 200, 64, 64)
    rows[0].data[0], rows[2].data[0] = 0, np.arange(64) == 5
    query, key, value, gradient = map(given, rows)
    return AttentionOperands(query, key, value, 0.02, causal=True), gradient


def _masked(given: Given) -> tuple[AttentionOperands, Value]:
    """Each head has corner values in one operand. A query sees few keys, so most stay finite."""
    rows, odd = _rows(4, 70, 300, 24, 20), corners(DType.F32).data
    for head, each in enumerate(rows):
        each.data[head, 10 : 10 + len(odd), : 1 + head * 6] = odd[:, None]
        each.data[head, 60:62] = odd[[0, 3], None]
    query, key, value, gradient = map(given, rows)
    ahead = ops.iota(300) - ops.unsqueeze(ops.iota(70), -1)
    chance = given(integers("chance", DType.I32, (70, 300), 0, 9))
    bias = ops.select(
        ops.equal(chance, 0), -math.inf, given(floats("bias", DType.F32, (4, 1, 300)))
    )
    return AttentionOperands(
        query,
        key,
        value,
        0.3,
        visible=ops.equal(ahead & -4, 0) | ops.equal(ahead & -4, 200),
        bias=bias,
        dropout=(chance > 2).astype(DType.F32) * 1.25,
        sinks=given(Array.of([[[-math.inf]], [[1.5]], [[-30.0]], [[40.0]]], DType.F32)),
    ), gradient


def _wide(given: Given) -> tuple[AttentionOperands, Value]:
    """The last keys are seen by no query."""
    query, key, value, gradient = map(given, _rows(1, 130, 270, 128, 72))
    return AttentionOperands(query, key, value, 0.1, causal=True), gradient
