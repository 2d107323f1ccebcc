"""MXFP4 weights: codes of four bits, of which 32 along the inner axis share a power of two."""

from __future__ import annotations

from effects.graph import DType, Value, ops

_SIGN = 1 << 31
_CODES_A_WORD = 8
_WORDS_A_SCALE = 4


def words(blocks: Value) -> Value:
    """From bytes [..., columns, inner / 32, 16] to uint32 [..., inner / 8, columns]."""
    *outer, columns, _, _ = blocks.shape
    quads = ops.unstack(ops.reshape(blocks, (*outer, columns, -1, 4)).astype(DType.U32), -1)
    return ops.transpose(quads[0] | quads[1] << 8 | quads[2] << 16 | quads[3] << 24)


def widened(packed: Value, scales: Value) -> Value:
    """From `words` and scale bytes [..., inner / 32, columns] to float32 [..., inner, columns].

    It is exact, and meets a subnormal, which some processors are slow at, only if a scale is tiny.
    """
    *outer, blocks, columns = scales.shape
    exponent = ops.reshape(scales, (*outer, blocks, 1, 1, columns)).astype(DType.U32)
    scale = ops.select(ops.equal(exponent, 0), 1 << 22, exponent << 23).bitcast(DType.F32)
    shift = 28 - 4 * ops.unsqueeze(ops.iota(_CODES_A_WORD), -1)
    word = ops.reshape(packed, (*outer, blocks, _WORDS_A_SCALE, 1, columns))
    code = word << shift.bitcast(DType.U32)
    # As a float's leading bits, the codes 0 to 7 are 2, 3, 4, 6, 8, 12, 16 and 24. That is four
    # times their values, once the first two are stretched down to 0 and 2.
    plain = (code >> 6) & (7 << 22) | (1 << 30)
    stretched = ops.fma(plain.bitcast(DType.F32), 2, -4).bitcast(DType.U32)
    factor = (code & _SIGN) | (scale * 0.25).bitcast(DType.U32)
    values = ops.minimum(plain, stretched).bitcast(DType.F32) * factor.bitcast(DType.F32)
    return ops.reshape(values, (*outer, -1, columns))
