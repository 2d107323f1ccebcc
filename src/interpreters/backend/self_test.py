"""A short check, made when a device opens, that its toolchain does IEEE 754 arithmetic."""

from __future__ import annotations

import numpy as np

from effects.arrays import Array
from effects.devices import Placement, TransferPolicy
from effects.errors import ToolchainUnavailable
from effects.graph import DType, Graph, Value, ops
from interpreters.backend.compiled_engine import CompiledEngine
from interpreters.reference.evaluator import evaluate
from interpreters.refusal import Refusal
from interpreters.runtime.tensors import Tensors

_COUNT = 64


def _probes(a: Value, b: Value, c: Value, tiny: Value) -> dict[str, Value]:
    return {
        "fuses a multiplication with an addition": a * b + c,
        "does not fuse an explicit multiply-add": ops.fma(b, a, c),
        "flushes subnormal numbers to zero": tiny * a,
        "reorders additions": (a + 1e18) - 1e18,
        "rounds division wrongly": a / b + b / 7.0,
        "rounds square roots wrongly": ops.sqrt(b),
        "ignores the sign of zero": (c * 0.0) + 0.0,
        "assumes that there are no NaNs": ops.sqrt(c),
    }


def require_ieee(engine: CompiledEngine, home: Placement, tool: str) -> None:
    """This uses the engine up."""
    inputs: dict[str, Array] = {}
    outputs: dict[str, Value] = {}
    for dtype in DType.F32, DType.F64:
        counts = np.arange(1, _COUNT + 1, dtype=dtype.numpy)
        a, b = 1 + counts / 67, 1 + counts / 71
        # With c the rounded product, only a fused operation leaves a remainder.
        columns = a, b, -(a * b), counts * np.finfo(dtype.numpy).smallest_subnormal
        names = [f"{dtype}/{number}" for number in range(len(columns))]
        inputs |= {name: Array(dtype, column) for name, column in zip(names, columns, strict=True)}
        probes = _probes(*(ops.placeholder(name, dtype, (_COUNT,)) for name in names))
        outputs |= {f"{fault} in {dtype}": value for fault, value in probes.items()}
    graph = Graph.of(outputs)
    tensors = Tensors(engine, home, TransferPolicy(staging_bytes=0))
    try:
        with engine.current():
            found = tensors.fetch(tensors.infer(graph, [tensors.place(inputs)]), None)
    finally:
        engine.finish()
    expected = evaluate(graph, inputs)
    faults = [
        name for name in outputs if found[name].data.tobytes() != expected[name].data.tobytes()
    ]
    if faults:
        raise Refusal(ToolchainUnavailable(tool, "its code " + ", and ".join(faults)))
