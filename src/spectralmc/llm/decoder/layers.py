"""The mathematics of a decoder, in float32, over weights under the names that `layout` gives."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import final

from attrs import evolve, frozen

from effects.contracts import named
from effects.contracts.matrix_1 import inference
from effects.graph import DType, TensorType, Value, ops
from effects.layers import paging, routing
from effects.layers.activations import tanh_gelu_gate
from effects.layers.normalisation import inverse_deviation
from effects.layers.softmax import softmax
from effects.numerics.functions import sigmoid, tanh
from spectralmc.llm.decoder.architecture import Architecture, Experts, PlainExperts
from spectralmc.llm.decoder.projections import Projection, matrix_of

_GATE_SHARPNESS = 1.702


def placeholders(types: Mapping[str, TensorType]) -> dict[str, Value]:
    return {name: ops.placeholder(name, each.dtype, each.shape) for name, each in types.items()}


@final
@frozen(eq=False)
class Decoder:
    """Hidden states are [tokens, width]. Only the first `used_rows` of them matter."""

    architecture: Architecture
    weights: Mapping[str, Value]
    used_rows: Value
    rounds: bool = False
    """Whether the contract is `matrix-1`."""

    def embedded(self, tokens: Value) -> Value:
        table = self.weights.get("embedding")
        if table is None:
            table = ops.transpose(matrix_of(self.weights["head/weight"]))
        x = ops.take(table, tokens).astype(DType.F32)
        return x * math.sqrt(self.architecture.width) if self.architecture.gemma else x

    def logits(self, x: Value) -> Value:
        logits, gemma = self._linear("head", self._normalised("norm", x)), self.architecture.gemma
        if gemma is None or gemma.logit_cap is None:
            return logits
        return tanh(logits / gemma.logit_cap) * gemma.logit_cap

    def attention(
        self, x: Value, held: Mapping[str, Value], tiles: paging.Tiles, cosines: Value, sines: Value
    ) -> tuple[Value, dict[str, Value]]:
        """`cosines` and `sines` are [tiles, span, head width / 2]. `held` is the cache."""
        heads, groups = self.architecture.heads, self.architecture.key_heads
        width, gemma = self.architecture.head_width, self.architecture.gemma
        projected = self._linear("attention/in", self._normalised("attention/norm", x))
        by_head = ops.reshape(projected, (-1, tiles.span, heads + 2 * groups, width))
        query, key = ops.narrow(by_head, 2, 0, heads), ops.narrow(by_head, 2, heads, groups)
        value = ops.narrow(by_head, 2, heads + groups, groups)
        if "attention/query_norm" in self.weights:
            query = self._normalised("attention/query_norm", query)
            key = self._normalised("attention/key_norm", key)
        query, key = (self._rotated(each, cosines, sines) for each in (query, key))
        sinks = self._widened("attention/sinks") if "attention/sinks" in self.weights else None
        scale = 1 / math.sqrt(gemma.score_width if gemma else width)
        cache, renewed = paging.Cache(held["keys"], held["values"]), {}
        operands = paging.PagedOperands(query, cache, tiles, scale, sinks)
        if "key_scales" in held:
            scales = paging.Cache(held["key_scales"], held["value_scales"])
            mixed, cache, scales = inference.paged_attention(operands, scales, key, value)
            renewed = {"key_scales": scales.keys, "value_scales": scales.values}
        else:
            cache = paging.stored(cache, tiles, key, value)
            mixed = named.attention(evolve(operands, cache=cache))
        result = self._linear("attention/out", ops.reshape(mixed, (-1, heads * width)))
        renewed = {"keys": cache.keys, "values": cache.values, **renewed}
        return x + self._finished("attention", result), renewed

    def feed_forward(self, x: Value, is_real: Value) -> Value:
        normalised = self._normalised("feed/norm", x)
        if self.architecture.experts is not None:
            return x + self._mixture(normalised, is_real, self.architecture.experts)
        inner = self._gated(self._linear("feed/in", normalised))
        return x + self._finished("feed", self._linear("feed/out", inner))

    def _mixture(self, x: Value, is_real: Value, experts: Experts | PlainExperts) -> Value:
        chosen, shares = _routed(self._linear("router", x), experts)
        tiles = routing.dispatch(chosen, is_real, experts.count, for_matrix_units=self.rounds)

        def by_expert(name: str, rows: Value) -> Value:
            return Projection(self.weights, name, self.rounds, tiles.experts)(rows, tiles.used_rows)

        results = by_expert("feed/out", self._gated(by_expert("feed/in", tiles.spread(x))))
        weighted = tiles.collected(results, experts.active) * ops.unsqueeze(shares, -1)
        if isinstance(experts, PlainExperts) or self._follows_module:
            return ops.reduce_sum(weighted, 1)
        first, *rest = ops.unstack(weighted, 1)  # from the highest score down
        return sum(rest, first)

    def _gated(self, x: Value) -> Value:
        half, experts = x.shape[-1] // 2, self.architecture.experts
        gate, linear = ops.narrow(x, -1, 0, half), ops.narrow(x, -1, half, half)
        if not isinstance(experts, Experts):
            return gate * (tanh_gelu_gate if self.architecture.gemma else sigmoid)(gate) * linear
        gate = ops.minimum(gate, experts.limit)
        linear = ops.clamp(linear, -experts.limit, experts.limit)
        return gate * sigmoid(_GATE_SHARPNESS * gate) * (linear + 1)

    def _rotated(self, x: Value, cosines: Value, sines: Value) -> Value:
        """Element i of a head's first half turns with element i of its second."""
        pairs = ops.reshape(x, (*x.shape[:-1], 2, -1))
        cosines, sines = (ops.reshape(each, (*x.shape[:2], 1, 1, -1)) for each in (cosines, sines))
        signed = ops.select(ops.equal(ops.coordinate(pairs.shape, -2), 0), -sines, sines)
        if self._follows_module:
            return ops.reshape(pairs * cosines + ops.flip(pairs, -2) * signed, x.shape)
        return ops.reshape(ops.fma(ops.flip(pairs, -2), signed, pairs * cosines), x.shape)

    @property
    def _follows_module(self) -> bool:
        """A loaded model under `ieee-1` keeps the bits that were released."""
        return self.rounds or self.architecture.as_module

    def _linear(self, name: str, x: Value) -> Value:
        return Projection(self.weights, name, self.rounds)(x, self.used_rows)

    def _finished(self, block: str, x: Value) -> Value:
        return self._normalised(f"{block}/last_norm", x) if self.architecture.gemma else x

    def _normalised(self, name: str, x: Value) -> Value:
        scale = inverse_deviation(ops.mean(x * x, -1, keepdims=True), self.architecture.epsilon)
        weight = self._widened(name)
        return x * scale * (1 + weight if self.architecture.gemma else weight)

    def _widened(self, name: str) -> Value:
        return self.weights[name].astype(DType.F32)


def _routed(scores: Value, experts: Experts | PlainExperts) -> tuple[Value, Value]:
    """Each token's experts, and their shares."""
    if isinstance(experts, Experts):
        chosen = routing.best(scores, experts.active)
        return chosen, softmax(ops.take_along(scores, chosen, 1), 1)
    every_share = softmax(scores, 1)
    chosen = routing.best(every_share, experts.active)
    shares = ops.take_along(every_share, chosen, 1)
    total = ops.reduce_sum(shares, 1, keepdims=True)
    return chosen, shares / total if experts.renormalised else shares
