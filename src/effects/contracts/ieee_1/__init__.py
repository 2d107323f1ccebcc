"""The contract `ieee-1`, which `documents/numerics.md` states. Its bits never change."""

from __future__ import annotations

from effects import FIRST_CONTRACT
from effects.contracts.ieee_1.attention import attention, attention_gradient
from effects.contracts.ieee_1.convolution import convolution, input_gradient, weight_gradient
from effects.contracts.ieee_1.recurrence import recurrence, recurrence_gradient
from effects.graph import Value
from effects.graph import operations as o
from effects.graph.contract import ENCLOSING, Contract
from effects.graph.primitives import Product
from effects.graph.value import apply, apply_named
from effects.layers.paging import PagedOperands
from effects.numerics import functions


def _paged_attention(operation: o.PagedAttention, *tensors: Value) -> list[Value]:
    paged = PagedOperands.of(operation, tensors)
    plain = paged.unpaged()
    return [paged.by_token(*apply_named(ENCLOSING, plain.operation, *plain.tensors))]


IEEE_1 = Contract(
    FIRST_CONTRACT,
    {
        o.Call: functions.expansion,
        o.MatrixProduct: lambda _, *operands: [apply(Product(), *operands)],
        o.Convolution: convolution,
        o.ConvolutionInputGradient: input_gradient,
        o.ConvolutionWeightGradient: weight_gradient,
        o.Attention: attention,
        o.AttentionGradient: attention_gradient,
        o.PagedAttention: _paged_attention,
        o.Recurrence: recurrence,
        o.RecurrenceGradient: recurrence_gradient,
    },
)
