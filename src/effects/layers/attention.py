"""Scaled dot-product attention: scale, take the maximum, sum exp times value, and divide last.

The matrix of scores is held in full. A masked term enters the last product with a weight of
exactly zero, so a masked key may hold anything, but a masked value must be finite.
"""

from __future__ import annotations

import math
from typing import final

from attrs import frozen

from effects.graph import Value, ops
from effects.numerics.functions import exp


@final
@frozen(eq=False)
class Attention:
    """`query` is [..., L, E], `key` [..., S, E] and `value` [..., S, V].

    The rest broadcast to [..., L, S]. A term is masked where `visible` is false or `bias` is -inf.
    """

    query: Value
    key: Value
    value: Value
    scale: float
    visible: Value | None = None
    bias: Value | None = None
    dropout: Value | None = None
    """A factor on each weight, after the weights have been totalled."""


@final
@frozen(eq=False)
class AttentionGradients:
    query: Value
    key: Value
    value: Value
    bias: Value
    """In the full shape of the scores."""


def attention(operands: Attention) -> Value:
    """A row whose terms are all masked gives +0."""
    weights, total = _weights(operands)
    weighted = ops.matmul(_dropped(weights, operands), operands.value)
    return ops.select(ops.equal(total, 0), 0, weighted / total)


def attention_gradients(operands: Attention, result: Value, gradient: Value) -> AttentionGradients:
    """Computed afresh from the operands and the result."""
    weights, total = _weights(operands)
    shares = ops.select(ops.equal(total, 0), 0, weights / total)
    by_share = _dropped(ops.matmul(gradient, ops.transpose(operands.value)), operands)
    expected = ops.reduce_sum(gradient * result, -1, keepdims=True)
    by_score = _masked(shares * (by_share - expected), 0, operands)
    return AttentionGradients(
        query=ops.matmul(by_score, operands.key) * operands.scale,
        key=ops.matmul(ops.transpose(by_score), operands.query) * operands.scale,
        value=ops.matmul(ops.transpose(_dropped(shares, operands)), gradient),
        bias=by_score,
    )


def _weights(operands: Attention) -> tuple[Value, Value]:
    scores = ops.matmul(operands.query, ops.transpose(operands.key)) * operands.scale
    scores = scores if operands.bias is None else scores + operands.bias
    scores = _masked(scores, -math.inf, operands)
    largest = ops.reduce_max(scores, -1, keepdims=True)
    weights = exp(scores - ops.select(ops.equal(largest, -math.inf), 0, largest))
    return weights, ops.reduce_sum(weights, -1, keepdims=True)


def _masked(x: Value, fill: float, operands: Attention) -> Value:
    if operands.bias is not None:
        x = ops.select(ops.equal(operands.bias, -math.inf), fill, x)
    return x if operands.visible is None else ops.select(operands.visible, x, fill)


def _dropped(weights: Value, operands: Attention) -> Value:
    return weights if operands.dropout is None else weights * operands.dropout
