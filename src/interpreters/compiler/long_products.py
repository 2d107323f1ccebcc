"""An exact product with a small result and a long inner axis, such as a convolution's gradient.

Its few tiles would leave most processors idle. So each chunk becomes a matrix of a batch, whose
sums are exact, and a loop scales and adds them in order.
"""

from __future__ import annotations

from effects.graph import DType, Value, ops
from effects.graph.primitives import Concatenate, ExactProduct
from effects.graph.value import apply

_TILE = 64
_MOST_TILES = 48
_TOGETHER = 16
"""Each turn of the loop adds this many chunks, so that their loads overlap."""
_MOST_SUMS = 1 << 27


def is_long(product: Value, chunk: int) -> bool:
    (batch, rows, columns), chunks = product.shape, product.operands[0].shape[2] // chunk
    tiles = batch * -(-rows // _TILE) * -(-columns // _TILE)
    fits = chunks * product.type.count <= _MOST_SUMS and len(product.operands) == 4
    return fits and tiles <= _MOST_TILES and chunks >= _TOGETHER


def chunk_by_chunk(product: Value, chunk: int) -> Value:
    left, right, left_scales, right_scales = product.operands
    # A join is always stored, so that neighbouring columns' scales are neighbours in memory.
    right_scales = apply(Concatenate(1), right_scales)
    batch, rows, columns = product.shape
    whole, rest = divmod(left.shape[2], chunk)

    def sums(first: int, count: int, length: int) -> Value:
        """[batch, count, rows, columns]. Under a NaN scale a sum may be anything, and is lost."""
        down, across = (
            ops.reshape(ops.narrow(x, 2, first * chunk, count * length), (batch, -1, count, length))
            for x in (left, ops.transpose(right))
        )
        matrices = (
            ops.reshape(ops.transpose(down, (0, 2, 1, 3)), (-1, rows, length)),
            ops.reshape(ops.transpose(across, (0, 2, 3, 1)), (-1, length, columns)),
        )
        ones = (
            ops.full((batch * count, *each), 1, DType.F32) for each in ((rows, 1), (1, columns))
        )
        return ops.reshape(apply(ExactProduct(chunk), *matrices, *ones), (batch, -1, rows, columns))

    b, i, j = (ops.coordinate(product.shape, axis) for axis in range(3))
    parts = sums(0, whole, chunk)

    def added(at: Value, part: Value, total: Value) -> Value:
        scale = ops.gather(left_scales, b, i, at) * ops.gather(right_scales, b, at, j)
        return ops.fma(part, scale, total)

    def with_chunks(first: Value, count: int, total: Value) -> Value:
        for at in (first + step for step in range(count)):
            total = added(at, ops.gather(parts, b, at, i, j), total)
        return total

    turns, last = divmod(whole, _TOGETHER)
    zeros = ops.full(product.shape, 0, DType.F32)
    (total,) = ops.loop(turns, [zeros], lambda at, x: [with_chunks(at * _TOGETHER, _TOGETHER, x)])
    total = with_chunks(ops.constant(whole - last, DType.I32), last, total)
    if not rest:
        return total
    ragged = ops.reshape(sums(whole, 1, rest), total.shape)
    return added(ops.constant(whole, DType.I32), ragged, total)
