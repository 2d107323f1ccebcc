"""Attention in one pass over blocks of keys, and its gradients, with exact sums in each block.

Scores are in base 2 and the running maximum is an integer, so rescaling is exact. Blocks lie at
absolute positions, and a masked block changes nothing. Tiles leave out what a causal mask hides.
They hold whole blocks, and change no bit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import final

from attrs import frozen

from effects.contracts.matrix_1.product import exact_product
from effects.contracts.matrix_1.rounding import (
    BLOCK,
    CHUNK,
    Rounded,
    in_chunks,
    power_of_two,
    rounded_heads,
    rounded_weights,
)
from effects.graph import DType, Value, ops
from effects.graph.operations import Attention, AttentionGradient
from effects.graph.primitives import Pointwise
from effects.graph.types import broadcast_shapes
from effects.layers.attention import AttentionOperands
from effects.numerics.floats import Polynomial, hex_floats, two_to

LOG2_E = float.fromhex("0x1.715476p+0")
LN_2 = float.fromhex("0x1.62e430p-1")
LOWEST = -float.fromhex("0x1.fffffep+127")
EXP2 = Polynomial(-0.5, 0.5, 0, hex_floats("0x1p+0 0x1.62f5fap-1 0x1.f00c50p-3 0x1.c2a272p-5"))
"""The cubic through (0, 1) with the least relative error, which is 1.02e-4."""

FORWARD_TILE = 256
BACKWARD_TILE = 512


def heads_fit(_: object, query: Value, key: Value, value: Value, *rest: Value) -> bool:
    """A row has a single scale, so it must be one chunk."""
    return max(key.shape[-1], value.shape[-1]) <= CHUNK


def attention(operation: Attention, *tensors: Value) -> list[Value]:
    heads = _Heads.of(AttentionOperands.of(operation, tensors))
    return [ops.concatenate([tile.result() for tile in heads.query_tiles(FORWARD_TILE)], -2)]


def attention_gradient(operation: AttentionGradient, *tensors: Value) -> list[Value]:
    """One sweep along the keys gives a query's gradient, and one along the queries a key's."""
    *given, result, gradient = tensors
    heads = _Heads.of(AttentionOperands.of(operation.forward, given))
    forward = list(heads.query_tiles(FORWARD_TILE))
    top = ops.concatenate([tile.top() for tile in forward], -2)
    shared = rounded_heads(gradient / ops.concatenate([tile.total() for tile in forward], -2))
    # The rounded gradient is used here too, so that a row's score gradients cancel.
    seen = shared.integers.astype(DType.F32) * shared.scales
    expected = ops.reduce_sum(seen * result, -1, keepdims=True)

    def weights(tile: _Tile) -> Value:
        return _exp2(tile.scores - tile.rows_of(top))

    def by_score(tile: _Tile) -> Value:
        by_weight = exact_product(shared.map(tile.rows_of), heads.value.map(tile.keys_of), CHUNK)
        return tile.masked(weights(tile) * (tile.dropped(by_weight) - tile.rows_of(expected)), 0)

    queries, keys, values, scores = [], [], [], []
    for tile in heads.query_tiles(BACKWARD_TILE):
        terms = by_score(tile)
        queries.append(tile.summed_over_keys(terms, heads.key))
        unseen = heads.key.scales.shape[-2] - len(tile.keys)
        scores.append(ops.pad(terms, [(0, 0)] * (len(terms.shape) - 1) + [(0, unseen)]))
    for tile in heads.key_tiles(BACKWARD_TILE):
        keys.append(tile.summed_over_rows(by_score(tile), heads.query))
        values.append(tile.summed_over_rows(tile.dropped(weights(tile)), shared))
    return [
        ops.concatenate(queries, -2) * operation.forward.scale,
        ops.concatenate(keys, -2) * LN_2,
        ops.concatenate(values, -2),
        ops.concatenate(scores, -2),
    ]


@final
@frozen(eq=False)
class _Heads:
    """Each operand is rounded once, for both passes."""

    operands: AttentionOperands
    query: Rounded
    key: Rounded
    value: Rounded

    @staticmethod
    def of(operands: AttentionOperands) -> _Heads:
        query = operands.query * (operands.scale * LOG2_E)
        return _Heads(operands, *map(rounded_heads, (query, operands.key, operands.value)))

    @property
    def extents(self) -> tuple[int, int]:
        return self.operands.query.shape[-2], self.operands.key.shape[-2]

    def query_tiles(self, size: int) -> Iterator[_Tile]:
        rows, keys = map(range, self.extents)
        for start in rows[::size]:
            seen = keys[: start + size] if self.operands.causal else keys
            yield _Tile(self, rows[start : start + size], seen)

    def key_tiles(self, size: int) -> Iterator[_Tile]:
        rows, keys = map(range, self.extents)
        for start in keys[::size]:
            first = min(start, rows[::BLOCK][-1]) if self.operands.causal else 0
            yield _Tile(self, rows[first:], keys[start : start + size])


@final
@frozen(eq=False)
class _Tile:
    heads: _Heads
    rows: range
    keys: range

    def result(self) -> Value:
        """The forward pass, for a tile that holds every key which its rows can see."""
        value = self.heads.value.map(self.keys_of)
        terms = self.dropped(self._running_weights) * ops.transpose(value.scales)
        weights = rounded_weights(in_chunks(self.masked(terms, 0), BLOCK))
        parts = _block_products(weights, value.integers)

        def add_block(block: Value, total: Value) -> list[Value]:
            fade, scale = (_at(x, block, -1) for x in (self._fades, weights.scales))
            return [ops.fma(_at(parts, block, -3), scale, total * fade)]

        zeros = ops.full((*terms.shape[:-1], parts.shape[-1]), 0, DType.F32)
        (weighted,) = ops.loop(parts.shape[-3], [zeros], add_block)
        # Fading can leave -0, which a later masked block would turn into +0.
        return (weighted + 0) / self.total()

    def top(self) -> Value:
        return ops.narrow(self._tops, -1, self._tops.shape[-1] - 1, 1)

    def total(self) -> Value:
        """Of the weights under `top`. It is 1 for a row that sees nothing."""
        # Adding 1 leaves a weight's multiple of 2^-23 in the low bits, to be summed as an integer.
        units = (in_chunks(self._running_weights, BLOCK) + 1).bitcast(DType.I32) - 0x3F80_0000
        sums = ops.reduce_sum(units, -1).astype(DType.F32) * two_to(-23)

        def add_block(block: Value, total: Value) -> list[Value]:
            return [ops.fma(total, _at(self._fades, block, -1), _at(sums, block, -1))]

        sink = _exp2(self._sinks - ops.narrow(self._tops, -1, 0, 1))
        (total,) = ops.loop(sums.shape[-1], [sink], add_block)
        total = ops.select(ops.equal(total, 0), 1, total)
        return ops.select(ops.is_finite(self.top()), total, math.nan)

    @cached_property
    def scores(self) -> Value:
        heads = self.heads
        scores = exact_product(heads.query.map(self.rows_of), heads.key.map(self.keys_of), CHUNK)
        if heads.operands.bias is not None:
            # The lowest finite bias is a common mask, and must stay finite in base 2.
            scores += ops.maximum(self._terms_of(heads.operands.bias) * LOG2_E, LOWEST)
        return self.masked(scores, -math.inf)

    def summed_over_keys(self, weights: Value, rows: Rounded) -> Value:
        rows = rows.map(self.keys_of)
        return _weighted_sum(self.masked(weights * ops.transpose(rows.scales), 0), rows.integers)

    def summed_over_rows(self, weights: Value, rows: Rounded) -> Value:
        rows = rows.map(self.rows_of)
        return _weighted_sum(ops.transpose(self.masked(weights * rows.scales, 0)), rows.integers)

    def rows_of(self, x: Value) -> Value:
        return ops.narrow(x, -2, self.rows.start, len(self.rows))

    def keys_of(self, x: Value) -> Value:
        return ops.narrow(x, -2, self.keys.start, len(self.keys))

    def dropped(self, weights: Value) -> Value:
        dropout = self.heads.operands.dropout
        return weights if dropout is None else weights * self._terms_of(dropout)

    def masked(self, x: Value, fill: float) -> Value:
        operands = self.heads.operands
        if operands.bias is not None:
            x = ops.select(ops.equal(self._terms_of(operands.bias), -math.inf), fill, x)
        if operands.visible is not None:
            x = ops.select(self._terms_of(operands.visible), x, fill)
        if operands.causal:
            row = ops.unsqueeze(ops.iota(len(self.rows)), -1) + (self.rows.start - self.keys.start)
            x = ops.select(ops.iota(len(self.keys)) <= row, x, fill)
        return x

    def _terms_of(self, x: Value) -> Value:
        rows = self.rows_of(ops.broadcast(x, broadcast_shapes(x.shape, self.heads.extents)))
        return ops.narrow(rows, -1, self.keys.start, len(self.keys))

    @cached_property
    def _sinks(self) -> Value:
        sinks, scales = self.heads.operands.sinks, self.heads.query.scales
        sinks = ops.constant(-math.inf, DType.F32) if sinks is None else sinks * LOG2_E
        return self.rows_of(ops.broadcast(sinks, scales.shape))

    @cached_property
    def _score_blocks(self) -> Value:
        *outer, keys = self.scores.shape
        padded = ops.pad(self.scores, [(0, 0)] * len(outer) + [(0, -keys % BLOCK)], -math.inf)
        return ops.reshape(padded, (*outer, -1, BLOCK))

    @cached_property
    def _tops(self) -> Value:
        """The running maximum, rounded up: before the first block, and after each."""
        largest = [ops.maximum(self._sinks, LOWEST), ops.reduce_max(self._score_blocks, -1)]
        return ops.scan(Pointwise.MAXIMUM, ops.ceil(ops.concatenate(largest, -1)), -1)

    @cached_property
    def _fades(self) -> Value:
        before, after = (ops.narrow(self._tops, -1, at, self._tops.shape[-1] - 1) for at in (0, 1))
        return _exp2(before - after)

    @cached_property
    def _running_weights(self) -> Value:
        tops = ops.narrow(self._tops, -1, 1, self._tops.shape[-1] - 1)
        blocks = _exp2(self._score_blocks - ops.unsqueeze(tops, -1))
        return ops.narrow(ops.reshape(blocks, (*tops.shape[:-1], -1)), -1, 0, len(self.keys))


def _exp2(x: Value) -> Value:
    """For x up to 0. It is exact at the integers, and +0 below -126.5."""
    x = ops.maximum(x, -127)
    whole = ops.round_even(x)
    return EXP2(x - whole) * power_of_two(whole.astype(DType.I32))


def _weighted_sum(weights: Value, integers: Value) -> Value:
    """[..., m, k] by [..., k, n], where the rows' scales are already in the weights."""
    rows = rounded_weights(in_chunks(weights, BLOCK))
    columns = ops.transpose(_whole_blocks(integers))
    ones = ops.full((*columns.shape[:-1], rows.scales.shape[-1]), 1, DType.F32)
    return exact_product(rows, Rounded(columns, ones), BLOCK)


def _block_products(weights: Rounded, integers: Value) -> Value:
    """Each block's sum of products, with no scale: [..., block, m, n]."""
    *outer, blocks = weights.scales.shape
    marked = Rounded(weights.integers, ops.select(ops.is_nan(weights.scales), weights.scales, 1))
    rows = marked.map(lambda x: ops.move_axis(ops.reshape(x, (*outer, blocks, -1)), -2, -3))
    columns = ops.transpose(ops.reshape(_whole_blocks(integers), (*outer[:-1], blocks, BLOCK, -1)))
    ones = ops.full((*columns.shape[:-1], 1), 1, DType.F32)
    return exact_product(rows, Rounded(columns, ones), BLOCK)


def _whole_blocks(rows: Value) -> Value:
    return ops.pad(rows, [(0, 0)] * (len(rows.shape) - 2) + [(0, -rows.shape[-2] % BLOCK), (0, 0)])


def _at(x: Value, block: Value, axis: int) -> Value:
    """One block's slice inside a loop. The last axis stays, with extent 1; any other goes."""
    shape = (*x.shape[:-1], 1) if axis == -1 else x.shape[:axis] + x.shape[axis + 1 :]
    indices = [ops.coordinate(shape, each) for each in range(len(shape) - (axis == -1))]
    indices.insert(len(x.shape) + axis, block)
    return ops.gather(x, *indices)
