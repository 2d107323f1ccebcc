"""Matrix products: each row and each column is rounded alone, in chunks of the inner axis."""

from __future__ import annotations

from effects.contracts.matrix_1.rounding import CHUNK, Rounded, rounded
from effects.graph import Value, ops
from effects.graph.operations import MatrixProduct
from effects.graph.primitives import ExactProduct
from effects.graph.value import apply

WIDEST_PLAIN = 128


def is_wide(_: MatrixProduct, left: Value, right: Value, *used_rows: Value) -> bool:
    """Narrow products gain little. They include both of attention's, where it is written by hand,
    in which a scale along the keys would let later tokens change earlier ones.
    """
    return min(right.shape[1:]) > WIDEST_PLAIN


def product(_: MatrixProduct, left: Value, right: Value, *used_rows: Value) -> list[Value]:
    return [exact_product(rounded(left), rounded(ops.transpose(right)), CHUNK, *used_rows)]


def exact_product(rows: Rounded, columns: Rounded, chunk: int, *used_rows: Value) -> Value:
    """[..., m, k] by [..., n, k], with equal leading axes, gives [..., m, n]."""

    def stacked(x: Value) -> Value:
        return ops.reshape(x, (-1, *x.shape[-2:]))

    left, right = rows.map(stacked), columns.map(stacked).map(ops.transpose)
    operands = left.integers, right.integers, left.scales, right.scales, *used_rows
    return ops.reshape(apply(ExactProduct(chunk), *operands), (*rows.integers.shape[:-1], -1))
