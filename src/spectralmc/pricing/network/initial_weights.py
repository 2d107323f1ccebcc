"""The network's starting weights."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from effects.graph import DType, Graph, TensorType, Value, ops
from effects.numerics.philox import Key, open_unit, random_bits
from effects.numerics.sobol import scrambled, sobol_bits

READOUT_GAIN = 0.1
MODRELU_BIAS = -0.5
"""At zero the activation would be the identity."""


def initial_weights(types: Mapping[str, TensorType], key: Key) -> Graph:
    """Each matrix takes its own stretch of one shuffled Sobol sequence. Biases take no chance."""
    matrices = {name: each for name, each in types.items() if "weight" in name}
    evenly = _shuffled_sobol(key, sum(each.count for each in matrices.values()))
    weights = {name: _plain_start(name, each) for name, each in types.items()}
    start = 0
    for name, each in matrices.items():
        bound = math.sqrt(3 / each.shape[1]) * (READOUT_GAIN if name == "readout_weight" else 1)
        own = ops.reshape(ops.narrow(evenly, 0, start, each.count), each.shape)
        weights[name] = ops.fma(own, 2 * bound, -bound)
        start += each.count
    weights["readout_bias"] = _fanned_mixture(types["readout_bias"].count // 3)
    return Graph.of(weights)


def _plain_start(name: str, tensor: TensorType) -> Value:
    if name.endswith("running_moments"):
        return ops.broadcast(ops.table([[0], [0], [1], [1], [0]], tensor.dtype), tensor.shape)
    if name.startswith("activations."):
        return ops.full(tensor.shape, MODRELU_BIAS, tensor.dtype)
    return ops.full(tensor.shape, name.endswith(("gain_real", "gain_imag")), tensor.dtype)


def _shuffled_sobol(key: Key, count: int) -> Value:
    """In their own order the points would fold into a matrix of stable rank one."""
    order = ops.argsort(random_bits(key.substream(0), (count,)))
    bits = sobol_bits(order, ops.constant(0, DType.I32), 1, count.bit_length())
    return open_unit(scrambled(bits, random_bits(key.substream(1), ())), DType.F32)


def _fanned_mixture(components: int) -> Value:
    """Logits, means and log scales: light, wide components on the left, and narrow on the right."""
    places = (2 * np.arange(components) + 1 - components) / max(components - 1, 1)
    return ops.table(np.concatenate([-5 * abs(places), 3 * places, -0.7 - 1.5 * places]), DType.F32)
