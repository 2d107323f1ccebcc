"""Weights from a seed, made on the device, for benchmarks and proofs.

Every matrix has mean zero and keeps the size of its input, and each layer adds little beside the
embedding. A router therefore sees the token itself, and uses its experts evenly.
"""

from __future__ import annotations

import functools
import math

from effects.arrays import Array
from effects.compute import ComputeError, Infer, Place, Resident, TransferError
from effects.graph import DType, Graph, TensorType, Value, ops
from effects.numerics.philox import open_unit, philox
from effects.program import Steps, program
from spectralmc.llm.loading.config import Config
from spectralmc.llm.loading.parts import BLOCK, EMBEDDING, ends_types, layer_types

_CODE_VARIANCE = 137 / 16
"""Of MXFP4's sixteen values."""
_BIAS_VARIANCE = 1e-4


@program
def seeded_part(
    config: Config, seed: int, part: int
) -> Steps[Resident, TransferError | ComputeError]:
    """Tensors as a file would store them. Part 0 is the ends, and the layers follow."""
    key = yield from Place({"key": Array.of([seed, part], DType.U32)})
    return (yield from Infer(_graph(config, ends=part == 0), (key,)))


@functools.lru_cache(maxsize=8)
def _graph(config: Config, *, ends: bool) -> Graph:
    key = ops.unstack(ops.placeholder("key", DType.U32, (2,)), 0)
    zero = ops.constant(0, DType.U32)
    tensors = {}
    for number, (name, held) in enumerate((ends_types if ends else layer_types)(config).items()):
        counter = ops.iota(held.count, DType.U32), ops.constant(number, DType.U32), zero, zero
        words = ops.reshape(philox(counter, key)[0], held.shape)
        tensors[name] = _tensor(config, name, held, words)
    return Graph.of(tensors)


def _tensor(config: Config, name: str, held: TensorType, words: Value) -> Value:
    writes_to_stream = "o_proj" in name or "down_proj" in name
    gain = 1 / len(config.architecture.windows) if writes_to_stream else 1
    if name.endswith("_blocks"):
        return words.astype(DType.U8)
    if name.endswith("_scales"):
        exponent = math.frexp(gain / (_CODE_VARIANCE * BLOCK * held.shape[-1]))[1] // 2
        return (127 + exponent - (words & 1)).astype(DType.U8)
    if name.endswith("norm.weight"):
        mean, variance = 1, _BIAS_VARIANCE
    elif name.endswith("bias"):
        mean, variance = 0, gain * _BIAS_VARIANCE
    elif name.endswith("sinks") or (name == EMBEDDING and not config.tied):
        mean, variance = 0, 1
    else:
        mean, variance = 0, gain / held.shape[1]
    centred = open_unit(words, DType.F32) - 0.5
    return ops.fma(centred, math.sqrt(12 * variance), mean).astype(held.dtype)
