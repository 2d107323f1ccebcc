"""The mathematics of a decoder, in float32, over weights under the names that `arranging` gives."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import final

from attrs import frozen

from effects.contracts import named
from effects.graph import DType, TensorType, Value, ops
from effects.layers import mxfp4, paging, routing
from effects.layers.normalisation import inverse_deviation
from effects.layers.softmax import softmax
from effects.numerics.functions import sigmoid
from spectralmc.llm.decoder.architecture import Architecture, Experts

_GATE_SHARPNESS = 1.702
_PANEL = 64


def placeholders(types: Mapping[str, TensorType]) -> dict[str, Value]:
    return {name: ops.placeholder(name, each.dtype, each.shape) for name, each in types.items()}


def in_panels(matrix: Value) -> Value:
    """From [..., inputs, outputs] to [..., panels, inputs, few], to be read in order."""
    *outer, inputs, outputs = matrix.shape
    return ops.move_axis(
        ops.reshape(matrix, (*outer, inputs, -1, math.gcd(outputs, _PANEL))), -2, -3
    )


def _matrix(panels: Value) -> Value:
    *outer, _, inputs, _ = panels.shape
    return ops.reshape(ops.move_axis(panels, -3, -2), (*outer, inputs, -1))


@final
@frozen(eq=False)
class Decoder:
    """Hidden states are [tokens, width]. Only the first `used_rows` of them matter."""

    architecture: Architecture
    weights: Mapping[str, Value]
    used_rows: Value

    def embedded(self, tokens: Value) -> Value:
        if "embedding" in self.weights:
            return ops.take(self.weights["embedding"], tokens).astype(DType.F32)
        return ops.take(ops.transpose(_matrix(self.weights["head/weight"])), tokens).astype(
            DType.F32
        )

    def logits(self, x: Value) -> Value:
        return self._linear("head", self._normalised("norm", x))

    def attention(
        self, x: Value, cache: paging.Cache, tiles: paging.Tiles, cosines: Value, sines: Value
    ) -> tuple[Value, paging.Cache]:
        """`cosines` and `sines` are [tiles, span, head width / 2]."""
        heads, groups = self.architecture.heads, self.architecture.key_heads
        width = self.architecture.head_width
        projected = self._linear("attention/in", self._normalised("attention/norm", x))
        by_head = ops.reshape(projected, (-1, tiles.span, heads + 2 * groups, width))
        query, key = ops.narrow(by_head, 2, 0, heads), ops.narrow(by_head, 2, heads, groups)
        value = ops.narrow(by_head, 2, heads + groups, groups)
        if "attention/query_norm" in self.weights:
            query = self._normalised("attention/query_norm", query)
            key = self._normalised("attention/key_norm", key)
        query, key = (_rotated(each, cosines, sines) for each in (query, key))
        cache = paging.stored(cache, tiles, key, value)
        sinks = self._widened("attention/sinks") if "attention/sinks" in self.weights else None
        mixed = named.attention(
            paging.PagedOperands(query, cache, tiles, 1 / math.sqrt(width), sinks)
        )
        return x + self._linear("attention/out", ops.reshape(mixed, (-1, heads * width))), cache

    def feed_forward(self, x: Value, is_real: Value) -> Value:
        normalised = self._normalised("feed/norm", x)
        if self.architecture.experts is not None:
            return x + self._mixture(normalised, is_real, self.architecture.experts)
        gate, linear = _halves(self._linear("feed/in", normalised))
        return x + self._linear("feed/out", gate * sigmoid(gate) * linear)

    def _mixture(self, x: Value, is_real: Value, experts: Experts) -> Value:
        """The chosen experts' results are weighted and added, from the highest score down."""
        scores = self._linear("router", x)
        chosen = routing.best(scores, experts.active)
        shares = softmax(ops.take_along(scores, chosen, 1), 1)
        tiles = routing.dispatch(chosen, is_real, experts.count)
        gate, linear = _halves(self._by_expert("feed/in", tiles.spread(x), tiles))
        gate = ops.minimum(gate, experts.limit)
        linear = ops.clamp(linear, -experts.limit, experts.limit)
        inner = gate * sigmoid(_GATE_SHARPNESS * gate) * (linear + 1)
        results = tiles.collected(self._by_expert("feed/out", inner, tiles), experts.active)
        first, *rest = ops.unstack(results * ops.unsqueeze(shares, -1), 1)
        return sum(rest, first)

    def _by_expert(self, name: str, x: Value, tiles: routing.Dispatch) -> Value:
        def picked(part: str) -> Value:
            return _matrix(ops.take(self.weights[f"{name}/{part}"], tiles.experts))

        if f"{name}/words" in self.weights:
            weight = mxfp4.widened(picked("words"), picked("scales"))
        else:
            weight = picked("weight").astype(DType.F32)
        shape = (*x.shape[:2], weight.shape[-1])
        expert, column = ops.reshape(tiles.experts, (-1, 1, 1)), ops.iota(shape[-1])
        bias = ops.gather(self.weights[f"{name}/bias"], ops.broadcast(expert, shape), column)
        return named.matmul(x, weight, tiles.used_rows) + bias.astype(DType.F32)

    def _linear(self, name: str, x: Value) -> Value:
        product = named.matmul(x, _matrix(self._widened(f"{name}/weight")), self.used_rows)
        has_bias = f"{name}/bias" in self.weights
        return product + self._widened(f"{name}/bias") if has_bias else product

    def _normalised(self, name: str, x: Value) -> Value:
        scale = inverse_deviation(ops.mean(x * x, -1, keepdims=True), self.architecture.epsilon)
        return x * scale * self._widened(name)

    def _widened(self, name: str) -> Value:
        return self.weights[name].astype(DType.F32)


def _halves(x: Value) -> tuple[Value, Value]:
    half = x.shape[-1] // 2
    return ops.narrow(x, -1, 0, half), ops.narrow(x, -1, half, half)


def _rotated(x: Value, cosines: Value, sines: Value) -> Value:
    """Element i of a head's first half turns with element i of its second."""
    pairs = ops.reshape(x, (*x.shape[:-1], 2, -1))
    cosines, sines = (ops.reshape(each, (*x.shape[:2], 1, 1, -1)) for each in (cosines, sines))
    signed = ops.select(ops.equal(ops.coordinate(pairs.shape, -2), 0), -sines, sines)
    return ops.reshape(ops.fma(ops.flip(pairs, -2), signed, pairs * cosines), x.shape)
