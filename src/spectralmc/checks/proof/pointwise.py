"""Every pointwise primitive and conversion, for every element type that it accepts."""

from __future__ import annotations

import numpy as np

from effects.arrays import Array, Arrays
from effects.graph import DType, Graph, Value, ops
from effects.graph.primitives import Pointwise
from effects.graph.rules import SIGNATURES
from effects.graph.value import apply
from effects.program import Steps, program
from spectralmc.checks.proof.case import Given, stacked
from spectralmc.checks.proof.inputs import (
    FLOATS,
    FRACTION_BITS,
    among_corners,
    bias,
    corner_pairs,
    corners,
    floats,
    from_bits,
    integers,
    joined,
    patterns,
)
from spectralmc.graphs import evaluate
from spectralmc.training.calling import ModelError

_EACH = (515,)
"""No multiple of any vector's width, so that each kernel ends on a partial one."""
_SCALAR_ROWS = 160


def _operands(dtype: DType) -> list[Array]:
    """Three columns of operands."""
    left, right = corner_pairs(dtype)
    groups = [
        [left, right, among_corners("addend", dtype, left.type.shape)],
        [patterns(name, dtype, _EACH) for name in "abc"],
    ]
    if dtype.is_integer:
        small = integers("small", dtype, _EACH, -9, dtype.bits + 9)
        groups.append([patterns("wide", dtype, _EACH), small, small])
    if dtype.is_float:
        a, b, c = (floats(name, dtype, _EACH) for name in "abc")
        least = -bias(dtype)
        tiny = [floats(name, dtype, _EACH, least, least + 2) for name in "abc"]
        groups += [
            [a, b, c],
            # With the rounded product taken away, only a fused operation leaves a remainder.
            [a, b, Array(dtype, -(a.data * b.data))],
            tiny,
            [tiny[0], b, tiny[2]],
            _near_ties(dtype),
        ]
    return [joined(column) for column in zip(*groups, strict=True)]


def _near_ties(dtype: DType) -> list[Array]:
    """Products a hair below half an ULP of the addend: rounding twice would see a tie."""
    unit = 1 << FRACTION_BITS[dtype]
    one, half_ulp = bias(dtype) * unit, (bias(dtype) - FRACTION_BITS[dtype] - 1) * unit
    steps = range(1, 33)
    return [
        from_bits((one + step for step in steps), dtype),
        from_bits((half_ulp - 2 * step for step in steps), dtype),
        from_bits((one + step for step in steps), dtype),
    ]


def _operations(a: Value, b: Value, c: Value, condition: Value) -> dict[str, Value]:
    dtype = a.dtype
    results = {
        operation.value: apply(operation, *(a, b, c)[:arity])
        for operation, (arity, accepted) in SIGNATURES.items()
        if dtype in accepted and operation is not Pointwise.SELECT
    }
    results["select"] = ops.select(condition, a, b)
    if dtype.is_float:
        # Rewritings that an optimiser might take for harmless.
        results |= {
            # A compiler fuses only a product that has no other use, as `a * b` has.
            "multiply, then add": b * c + a,
            "multiply, then take away": b - a * c,
            "add, then take away": (a + c) - c,
            "add zero": a + 0.0,
            "multiply by one": a * 1.0,
            "multiply by zero": a * 0.0,
            "take from itself": a - a,
            "divide by ten": a / 10.0,
            "reciprocal square root": 1.0 / ops.sqrt(b),
            "negate a difference": -(c - b),
            "bits of a quotient": (c / a).bitcast(dtype.unsigned),
        }
    if dtype.is_integer:
        results |= {"divide by seven": a / 7, "wrap past the largest": a + 1 > a}
    return {f"{dtype} {name}": value for name, value in results.items()}


def _all_operations(given: Given, columns: list[Array]) -> dict[str, Value]:
    a, b, c = map(given, columns)
    return _operations(a, b, c, given(patterns("condition", DType.BOOL, a.shape)))


def float_arithmetic(given: Given) -> dict[str, Value]:
    results: dict[str, Value] = {}
    for dtype in FLOATS:
        results |= _all_operations(given, _operands(dtype))
    return results


def integer_arithmetic(given: Given) -> dict[str, Value]:
    """Also bool, and the 16-bit floats, which can only be selected."""
    results: dict[str, Value] = {}
    for dtype in DType:
        if not dtype.is_float:
            results |= _all_operations(given, _operands(dtype))
    return results


@program
def scalar_arithmetic() -> Steps[Arrays, ModelError]:
    """The same operations on one element at a time, for which the CPU has other code."""
    columns: dict[str, Array] = {"condition": patterns("condition", DType.BOOL, (_SCALAR_ROWS,))}
    outputs: dict[str, Value] = {}
    for dtype in (*FLOATS, DType.U32, DType.I32, DType.I64):
        names = [f"{dtype} {name}" for name in "abc"]
        for name, column in zip(names, _operands(dtype), strict=True):
            rows = integers("rows", DType.I32, (_SCALAR_ROWS,), 0, len(column.data) - 1)
            columns[name] = Array(dtype, column.data[rows.data])
        a, b, c = (ops.placeholder(name, dtype) for name in names)
        outputs |= _operations(a, b, c, ops.placeholder("condition", DType.BOOL))
    graph, results = Graph.of(outputs), []
    for row in range(_SCALAR_ROWS):
        inputs = {name: Array(each.dtype, each.data[row, ...]) for name, each in columns.items()}
        results.append((yield from evaluate(graph, inputs)))
    return stacked(results)


def _to_convert(dtype: DType) -> Array:
    if dtype.is_half:
        return from_bits(range(1 << 16), dtype)
    pieces = [corners(dtype), patterns("convert", dtype, _EACH)]
    if dtype.is_integer:
        # About each power of two, and about the ties of both float widths just above it.
        pieces.append(
            from_bits(
                (
                    sign * ((1 << power) + (halves << power >> precision) + nudge)
                    for power in range(dtype.bits)
                    for precision, halves in ((24, 0), (24, 1), (24, 3), (53, 1), (53, 3))
                    for nudge in (-1, 0, 1)
                    for sign in (1, -1)
                ),
                dtype,
            )
        )
    if dtype.is_float:
        pieces += [floats("whole", dtype, _EACH, -2, 65), _narrowing_ties(dtype)]
    return joined(pieces)


def _narrowing_ties(dtype: DType) -> Array:
    """Powers of two and their neighbours, and ties at every bit, across each narrower range."""
    fraction_bits = FRACTION_BITS[dtype]
    exponents = [e for e in range(-152, 130) if abs(e) < 66 or abs(e) > 123]
    ties = [0, -(1 << fraction_bits >> 11), -(1 << fraction_bits >> 24)]
    ties += [odd << fraction_bits >> kept for kept in (1, 2, 8, 11, 24) for odd in (1, 3)]
    words = [
        ((exponent + bias(dtype)) << fraction_bits) + tie + nudge
        for exponent in exponents
        if abs(exponent) <= bias(dtype)
        for tie in ties
        for nudge in (-1, 0, 1)
    ]
    sizes = from_bits(words, dtype).data
    return Array(dtype, np.concatenate([sizes, -sizes]))


def conversions(given: Given) -> dict[str, Value]:
    results = {}
    for source in DType:
        x = given(_to_convert(source))
        for target in set(DType) - {source}:
            if DType.F32 in (source, target) or not (source.is_half or target.is_half):
                results[f"{source} to {target}"] = x.astype(target)
            if source.size == target.size and DType.BOOL not in (source, target):
                results[f"{source} read as {target}"] = x.bitcast(target)
    return results
