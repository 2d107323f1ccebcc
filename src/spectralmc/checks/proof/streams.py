"""Aligning ragged streams: every method, edge rule and type of value."""

from __future__ import annotations

import numpy as np

from effects.arrays import Arrays
from effects.compute import Fetch, Infer
from effects.graph import DType
from effects.program import Steps, program
from spectralmc.checks.proof.inputs import floats, integers
from spectralmc.streams import Stream, grid, stage
from spectralmc.streams.stream import Edge, Method
from spectralmc.training.calling import ModelError

_START_NS = 1_403_636_579_763_555_584
_TICK_NS = 2_500_000
"""Stamps and every third target are multiples of this, so that hits, ties and duplicates occur."""
_LENGTHS = (150, 0, 1, 77)


def _stream(dtype: DType, columns: int, method: Method, edge: Edge) -> Stream:
    label, shape = f"streams {dtype} {method}", (len(_LENGTHS), max(_LENGTHS))
    ticks = np.cumsum(integers(f"{label} times", DType.I64, shape, 0, 9).data, axis=1)
    return Stream(
        _START_NS + _TICK_NS * ticks,
        floats(label, dtype, (*shape, columns)),
        method,
        lengths=_LENGTHS,
        offset_ns=3 * _TICK_NS,
        tolerance_ns=6 * _TICK_NS,
        max_gap_ns=8 * _TICK_NS,
        edge=edge,
    )


@program
def aligned_episodes() -> Steps[Arrays, ModelError]:
    fusions = {
        "bfloat16": [
            _stream(DType.BF16, 72, "linear", "hold"),
            _stream(DType.BF16, 3, "nearest", "invalid"),
        ],
        "float32": [
            _stream(DType.F16, 5, "previous", "hold"),
            _stream(DType.F32, 4, "slerp", "extrapolate"),
        ],
        "float64": [
            _stream(DType.F32, 1, "next", "invalid"),
            _stream(DType.F64, 6, "linear", "extrapolate"),
        ],
    }
    found: Arrays = {}
    for name, streams in fusions.items():
        names = f"{name}/values", f"{name}/valid"
        staged = yield from stage(streams, grid(120, 250, _START_NS), names=names)
        found = {**found, **(yield from Fetch((yield from Infer(staged.graph, (staged.inputs,)))))}
    return found
