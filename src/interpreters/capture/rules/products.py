"""Matrix products. Whichever form PyTorch chose, the product comes first and the addend after."""

from __future__ import annotations

from collections.abc import Callable

from effects.contracts import named
from effects.graph import GraphError, Value, ops
from interpreters.capture.rules.rule import Call, Kind, number, numeric, table

Product = Callable[[Value, Value], Value]


def matmul(left: Value, right: Value) -> Value:
    if left.dtype is not right.dtype:
        raise GraphError(f"cannot multiply {left.dtype} by {right.dtype}: convert one of them")
    if left.dtype.is_float:
        return named.matmul(left, right)
    return ops.reduce_sum(ops.unsqueeze(numeric(left), -1) * ops.unsqueeze(numeric(right), -3), -2)


def _matrix_vector(matrix: Value, vector: Value) -> Value:
    return ops.reshape(matmul(matrix, ops.unsqueeze(vector, 1)), matrix.shape[:1])


def dot(left: Value, right: Value) -> Value:
    return _matrix_vector(ops.unsqueeze(left, 0), right)


def _summed_batch(left: Value, right: Value) -> Value:
    batch, rows, inner = left.shape
    side_by_side = ops.reshape(ops.move_axis(left, 0, 1), (rows, batch * inner))
    return matmul(side_by_side, ops.reshape(right, (batch * inner, right.shape[2])))


PRODUCTS: dict[str, Product] = {"mm bmm": matmul, "mv": _matrix_vector, "dot vdot": dot}
ADDED_PRODUCTS: dict[str, Product] = {
    "addmm baddbmm": matmul,
    "addmv": _matrix_vector,
    "addbmm": _summed_batch,
}


def _alone(product: Product) -> Callable[..., Value]:
    return lambda _, left, right: product(left, right)


def _added(product: Product) -> Callable[..., Value]:
    def rule(
        call: Call, addend: Value, left: Value, right: Value, *, beta: float, alpha: float
    ) -> Value:
        def times(x: Value, factor: float) -> Value:
            return numeric(x) if factor == 1 else numeric(x) * number(factor, call.dtype)

        result = times(product(left, right), alpha)
        return result if beta == 0 else result + times(addend.astype(call.dtype), beta)

    return rule


def _outer(left: Value, right: Value) -> Value:
    return ops.unsqueeze(numeric(left), 1) * numeric(right)


RULES = table(
    Kind.COMPUTE,
    {names: _alone(product) for names, product in PRODUCTS.items()}
    | {names: _added(product) for names, product in (ADDED_PRODUCTS | {"addr": _outer}).items()},
)
