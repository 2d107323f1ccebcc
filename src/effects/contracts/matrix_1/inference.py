"""Operands that are rounded once and then kept: weights, and a cache of keys and values.

Each function gives the bytes of the named operation on the operands as they were before.
"""

from __future__ import annotations

from attrs import evolve

from effects.contracts.matrix_1 import rounding
from effects.contracts.matrix_1.attention import over_rounded
from effects.contracts.matrix_1.rounding import CHUNK, Rounded
from effects.graph import DType, Value, ops
from effects.graph.primitives import ExactProduct
from effects.graph.value import apply
from effects.layers import mxfp4, paging
from effects.numerics.floats import two_to

_LEAST_STEP = 1 / 16
"""Under it, even the largest code of MXFP4 rounds to 1 at most."""


def settled(words: Value, scales: Value) -> tuple[Value, Value, Value]:
    """For MXFP4 weights: the words and the factors that `packed_integers` takes, and the scales.

    The dither is drawn here, once. A weight that becomes 0 or 1 gets a code that rounds to that.
    """
    weight = mxfp4.widened(words, scales)
    found = rounding.factors(rounding.in_chunks(ops.transpose(weight)))
    found = ops.transpose(ops.reshape(found, found.shape[:-1]))
    factors, step = rounding.finite_or_zero(found), ops.iota(weight.shape[-2])
    scaled = weight * ops.take(factors, step / CHUNK, len(factors.shape) - 2)
    whole = rounding.dithered(scaled, ops.unsqueeze(ops.remainder(step, CHUNK), -1))
    sizes = ops.reshape(abs(whole), mxfp4.quadrupled(words).shape)
    # The codes 0, 2, 4 and 6 are powers of two. The least that gives over a half gives under 1.5.
    steps = _steps(scales, factors)
    halvings = [(steps <= _LEAST_STEP * each).astype(DType.U32) for each in (1, 2, 4)]
    codes = ops.select(ops.equal(sizes, 1), 2 * sum(halvings[1:], halvings[0]), mxfp4.CODE_OF_ZERO)
    return mxfp4.recoded(words, sizes > 1, codes), factors, 1 / found


def packed_integers(words: Value, scales: Value, factors: Value) -> Value:
    """[..., k, n]. It is light enough for a product to do as it reads.

    A code and a factor have six significant bits, so float16 holds their product's nearest integer.
    """
    codes, rounder = mxfp4.quadrupled(words), 3 * two_to(22)
    steps = ops.select(mxfp4.is_zero(codes), 0, _steps(scales, factors))
    whole = (ops.fma(codes, steps, rounder) - rounder).astype(DType.F16)
    return ops.reshape(whole, (*words.shape[:-2], -1, words.shape[-1]))


def untraded_integers(untraded: Value, scales: Value, factors: Value) -> Value:
    """The same from `mxfp4.traded` words, with fewer operations, but by way of subnormals."""
    rounder = 3 * two_to(22)
    # Only a block of zeros has a step that is larger, or NaN, and it must stay zero.
    steps = _steps(scales, factors)
    steps = ops.select(steps < two_to(12), steps, two_to(12)) * two_to(114)
    lowered = ops.fma(mxfp4.diminished(untraded), steps, rounder * two_to(-14))
    whole = ops.fma(lowered, two_to(14), -rounder).astype(DType.F16)
    return ops.reshape(whole, (*untraded.shape[:-2], -1, untraded.shape[-1]))


def _steps(scales: Value, factors: Value) -> Value:
    """For each block of MXFP4, what takes its quadrupled codes to the grid."""
    quarters = mxfp4.quarter_scales(scales)
    chunk = ops.iota(scales.shape[-2]) / (CHUNK // mxfp4.CODES_A_SCALE)
    own = ops.reshape(ops.take(factors, chunk, len(factors.shape) - 2), quarters.shape)
    return ops.maximum(quarters * own, _LEAST_STEP)


def product(x: Value, integers: Value, scales: Value, used_rows: Value) -> Value:
    """[..., m, k] by [..., k, n]. `used_rows` has the leading axes."""

    def stacked(matrix: Value) -> Value:
        return ops.reshape(matrix, (-1, *matrix.shape[-2:]))

    rows = rounding.rounded(x)
    operands = map(stacked, (rows.integers, integers, rows.scales, scales))
    result = apply(ExactProduct(CHUNK), *operands, ops.reshape(used_rows, (-1,)))
    return ops.reshape(result, (*x.shape[:-1], -1))


def cached_width(head_width: int) -> int:
    return rounding.rounded_heads(ops.full((1, head_width), 0, DType.F32)).integers.shape[-1]


def paged_attention(
    operands: paging.PagedOperands, scales: paging.Cache, key: Value, value: Value
) -> tuple[Value, paging.Cache, paging.Cache]:
    """`operands` has the cache's integers. Gives the result, and both with these keys stored."""
    keys, values = map(rounding.rounded_heads, paging.with_finite_values(key, value))
    integers = paging.written(operands.cache, operands.tiles, keys.integers, values.integers)
    scales = paging.written(scales, operands.tiles, keys.scales, values.scales)
    seen, units = (evolve(operands, cache=each).unpaged() for each in (integers, scales))
    result = over_rounded(seen, Rounded(seen.key, units.key), Rounded(seen.value, units.value))
    return operands.by_token(result), integers, scales
