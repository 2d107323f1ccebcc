"""Writing named operations. They are under the default contract until `Graph.under` is called."""

from __future__ import annotations

from collections.abc import Mapping

from effects.contracts.ieee_1 import IEEE_1
from effects.graph import Value
from effects.graph import operations as o
from effects.graph.contract import Named
from effects.graph.reductions import batched
from effects.graph.value import apply_named
from effects.layers.attention import AttentionOperands
from effects.layers.paging import PagedOperands
from effects.layers.recurrence import RecurrenceOperands


def matmul(left: Value, right: Value, used_rows: Value | None = None) -> Value:
    """As `ops.matmul`, for a model's products."""
    return batched(Named(o.MatrixProduct(), IEEE_1), left, right, used_rows)


def convolution(x: Value, weight: Value, geometry: o.Geometry) -> Value:
    return apply_named(IEEE_1, o.Convolution(geometry), x, weight)[0]


def convolution_input_gradient(gradient: Value, weight: Value, geometry: o.Geometry) -> Value:
    return apply_named(IEEE_1, o.ConvolutionInputGradient(geometry), gradient, weight)[0]


def convolution_weight_gradient(gradient: Value, x: Value, geometry: o.Geometry) -> Value:
    return apply_named(IEEE_1, o.ConvolutionWeightGradient(geometry), gradient, x)[0]


def attention(operands: AttentionOperands | PagedOperands) -> Value:
    return apply_named(IEEE_1, operands.operation, *operands.tensors)[0]


def attention_gradients(operands: AttentionOperands, result: Value, gradient: Value) -> list[Value]:
    """Those of the query, the key, the value and the scores."""
    operation = o.AttentionGradient(operands.operation)
    return apply_named(IEEE_1, operation, *operands.tensors, result, gradient)


def recurrence(operands: RecurrenceOperands) -> list[Value]:
    return apply_named(IEEE_1, operands.operation, *operands.tensors)


def recurrence_gradients(operands: RecurrenceOperands, given: Mapping[int, Value]) -> list[Value]:
    """`given` holds the gradients of some results, by their numbers. See `RecurrenceGradient`."""
    operation = o.RecurrenceGradient(operands.operation, tuple(given))
    return apply_named(IEEE_1, operation, *operands.tensors, *given.values())
