"""Arranged weights, rounded once for `matrix-1`. None grows wider."""

from __future__ import annotations

import functools

from effects.compute import ComputeError, Infer, Resident
from effects.contracts.matrix_1.inference import settled
from effects.contracts.matrix_1.product import WIDEST_PLAIN
from effects.contracts.matrix_1.rounding import rounded
from effects.devices import Gpu
from effects.graph import DType, Graph, TensorType, ops
from effects.layers import mxfp4
from effects.program import Steps, program
from spectralmc.llm.decoder.architecture import Architecture
from spectralmc.llm.decoder.layers import placeholders
from spectralmc.llm.decoder.projections import in_panels, matrix_of


@program
def rounded_part(architecture: Architecture, part: Resident) -> Steps[Resident, ComputeError]:
    """A GPU's copy engine reads whole rows, and a CPU's vector lanes run across outputs.

    Only a GPU is sure to be quick at subnormals, through which MXFP4 is easier to unpack.
    """
    graph = _graph(architecture, tuple(part.types.items()), isinstance(part.placement, Gpu))
    return (yield from Infer(graph, (part,)))


@functools.lru_cache(maxsize=8)
def _graph(
    architecture: Architecture, types: tuple[tuple[str, TensorType], ...], on_gpu: bool
) -> Graph:
    held = placeholders(dict(types))
    for name, outputs in _rounded_outputs(architecture).items():
        if outputs and f"{name}/words" in held:
            packed = matrix_of(held.pop(f"{name}/words")), matrix_of(held[f"{name}/scales"])
            words, held[f"{name}/factors"], held[f"{name}/units"] = settled(*packed)
            if on_gpu:
                held[f"{name}/untraded"] = in_panels(mxfp4.traded(words))
            else:
                held[f"{name}/words"] = in_panels(words)
        elif outputs and f"{name}/weight" in held:
            weight = matrix_of(held.pop(f"{name}/weight"))
            if name == "head":
                held.setdefault("embedding", ops.transpose(weight))
            if others := weight.shape[-1] - outputs:
                held[f"{name}/weight"] = in_panels(ops.narrow(weight, -1, outputs, others))
            rows = rounded(ops.transpose(ops.narrow(weight, -1, 0, outputs)).astype(DType.F32))
            held[f"{name}/units"] = ops.transpose(rows.scales)
            if on_gpu:
                held[f"{name}/rows"] = rows.integers
            else:
                held[f"{name}/integers"] = in_panels(ops.transpose(rows.integers))
    return Graph.of(held)


def _rounded_outputs(a: Architecture) -> dict[str, int]:
    """The contract judges each of a model's own matrices, and not those that were joined here."""

    def wide(inputs: int, *matrices: int) -> int:
        return sum(each for each in matrices if min(inputs, each) > WIDEST_PLAIN)

    queries, keys, inner = a.heads * a.head_width, a.key_heads * a.head_width, a.inner_width
    return {
        "head": wide(a.width, a.vocabulary),
        "attention/in": wide(a.width, queries, keys, keys),
        "attention/out": wide(queries, a.width),
        "router": wide(a.width, a.experts.count) if a.experts else 0,
        "feed/in": wide(a.width, 2 * inner) if a.experts else wide(a.width, inner, inner),
        "feed/out": wide(inner, a.width),
    }
