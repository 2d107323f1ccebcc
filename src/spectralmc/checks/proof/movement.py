"""Views, joins, gathers, scatters, sorts, loops, and state that is updated in place."""

from __future__ import annotations

from effects.arrays import Arrays
from effects.compute import Fetch, Place, TrainStep
from effects.graph import DType, Graph, Value, ops
from effects.graph.primitives import FOLDS, Pointwise
from effects.program import Steps, program
from spectralmc.checks.proof.case import Given
from spectralmc.checks.proof.inputs import (
    FLOATS,
    among_corners,
    corners,
    floats,
    integers,
    joined,
    patterns,
)
from spectralmc.training.calling import ModelError

_LONG = (1 << 19) + 77
"""Enough elements for a GPU's threads to take several each, and for a CPU's to share them."""


def _indices(given: Given, dtype: DType, count: int, extent: int) -> Value:
    """Many repeat, and some lie out of range: just outside, and at the type's own limits."""
    extreme = corners(dtype)
    near = integers("indices", dtype, (count - len(extreme.data),), -2, extent + 1)
    return given(joined([extreme, near]))


def copies(given: Given) -> dict[str, Value]:
    """A copy keeps every bit, so the floats include NaNs with payloads."""
    results: dict[str, Value] = {}
    rows, columns = _indices(given, DType.I32, 37, 19), _indices(given, DType.I64, 37, 21)
    for dtype in DType:
        x = given(among_corners("copied", dtype, (19, 21)))
        moved = {
            "transposed and joined": ops.concatenate(
                [ops.transpose(x), ops.reshape(x, (21, 19))], 1
            ),
            "gathered": ops.gather(x, rows, columns),
        }
        if dtype in (DType.U8, DType.BF16, *FLOATS):
            moved |= {
                "reversed and strided": ops.narrow(ops.flip(x, 1), 0, 1, 6, 3),
                "overlapping windows": ops.view(x, (3, 5, 18), (0, 7, 1), 2),
                "rows taken": ops.take(x, rows),
                "padded": ops.pad(x, [(2, -1), (3, 4)], 1),
            }
        results |= {f"{dtype} {name}": value for name, value in moved.items()}
    table = ops.table(corners(DType.F32).data, DType.F32)
    long = given(floats("long", DType.F32, (_LONG,)))
    return results | {
        "table": ops.gather(table, rows),
        "iota": ops.iota(37, DType.I64) * columns + ops.iota(37).astype(DType.I64),
        "empty": ops.concatenate([ops.narrow(rows, 0, 0, 0), rows], 0),
        "long, in aligned runs": ops.view(long, (513, 1024), (1020, 1))
        * ops.view(long, (513, 1), (3, 0)),
        "long": long * ops.flip(long, 0) + 0.1,
    }


def scatters(given: Given) -> dict[str, Value]:
    results = {}
    index = ops.reshape(_indices(given, DType.I32, 2 * 150, 9), (2, 150))
    wide_index = ops.reshape(_indices(given, DType.I64, 150, 9), (1, 150))
    for dtype in (*FLOATS, DType.U8, DType.I32, DType.I64):
        make = floats if dtype.is_float else patterns
        base, updates = (given(make(name, dtype, (2, n, 19))) for name, n in (("a", 9), ("b", 150)))
        folds = FOLDS if dtype in (DType.F32, DType.I32) else {Pointwise.ADD}
        for fold in (None, *folds):
            name = "replace" if fold is None else fold.value
            results[f"{dtype} {name}"] = ops.scatter(base, index, updates, fold)
        single = ops.view(base, (1, 9, 1), (0, 1, 0)), ops.view(updates, (1, 150, 1), (0, 1, 0))
        results[f"{dtype} add, one column"] = ops.scatter(
            single[0], wide_index, single[1], Pointwise.ADD
        )
    base, updates = (given(among_corners(n, DType.F32, (2, 150, 19))) for n in "ab")
    for fold in (None, Pointwise.ADD, Pointwise.MINIMUM):
        name = "replace" if fold is None else fold.value
        results[f"float32 {name}, corners"] = ops.scatter(base, index, updates, fold)
    return results


def sorts(given: Given) -> dict[str, Value]:
    """Keys repeat, so only a stable sort gives these positions."""
    return {
        "float32": ops.argsort(given(among_corners("keys", DType.F32, (3, 70)))),
        "float64 descending, down columns": ops.argsort(
            given(among_corners("keys", DType.F64, (7, 5))), 0, descending=True
        ),
        "uint8": ops.argsort(given(among_corners("keys", DType.U8, (7,)))),
    }


def loops(given: Given) -> dict[str, Value]:
    def collatz(step: Value, n: Value, _: Value) -> list[Value]:
        following = ops.select(ops.equal(n & 1, 0), n >> 1, 3 * n + 1)
        return [following, step + 1]

    starts = given(integers("starts", DType.I64, (1003,), 1, 5000))
    ends, counts = ops.loop(
        100, [starts, ops.constant(0, DType.I32)], collatz, condition=lambda _, n, __: n > 1
    )
    results = {"stopped early": ends, "steps taken": counts}
    for dtype, count in (DType.F32, 1003), (DType.F64, 13):
        results |= _chaotic(given, dtype, count)
    return results


def _chaotic(given: Given, dtype: DType, count: int) -> dict[str, Value]:
    """The logistic map, in which one wrong bit soon changes all of them."""
    rates = 3.9 + abs(given(floats("rates", dtype, (9,), -8, -5)))
    start = abs(given(floats("start", dtype, (count,), -4, -1)))

    def outer(step: Value, x: Value, previous: Value) -> list[Value]:
        rate = ops.gather(rates, step)
        (inner,) = ops.loop(
            7, [x], lambda _, y: [rate * y - rate * y * y], condition=lambda _, y: y < 0.95
        )
        return [1 - inner, x + previous]

    last, total = ops.loop(30, [start, start], outer)
    return {f"{dtype} nested": last, f"{dtype} nested, total": total}


@program
def state_in_place() -> Steps[Arrays, ModelError]:
    """Each output overwrites an input that is still to be read, in some other order."""
    start = {name: floats(name, DType.F32, (37, 37), -6, -4) for name in "abcdef"}
    start["position"] = integers("position", DType.I32, (1, 2), 0, 9)
    held = {n: ops.placeholder(n, each.dtype, each.type.shape) for n, each in start.items()}
    a, b, c, d, e, f, position = held.values()
    rows = ops.unsqueeze(ops.narrow(c, 0, 3, 2), 0)
    appended = ops.scatter(ops.unsqueeze(f, 0), position, rows)
    graph = Graph.of(
        {
            "a": b,
            "b": a,
            "c": ops.transpose(c) * 0.5 + a,
            "d": ops.matmul(d, b) + c,
            "e": ops.concatenate([ops.narrow(e, 0, 1, 36), ops.reduce_sum(d, 0, keepdims=True)], 0),
            "f": ops.reshape(appended, f.shape),
            "position": position + 3,
        }
    )
    state = yield from Place(start)
    for _ in range(15):
        state = yield from TrainStep(graph, state)
    return (yield from Fetch(state))
