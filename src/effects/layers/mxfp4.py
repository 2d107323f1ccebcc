"""MXFP4 weights: codes of four bits, of which 32 along the inner axis share a power of two."""

from __future__ import annotations

from effects.graph import DType, Value, ops

_CODES_A_WORD = 8
_WORDS_A_SCALE = 4


def words(blocks: Value) -> Value:
    """From bytes [..., columns, inner / 32, 16] to uint32 [..., inner / 8, columns].

    The codes of 0 and of 0.5 trade places, for the sake of `widened`.
    """
    *outer, columns, _, _ = blocks.shape
    quads = ops.unstack(ops.reshape(blocks, (*outer, columns, -1, 4)).astype(DType.U32), -1)
    word = quads[0] | quads[1] << 8 | quads[2] << 16 | quads[3] << 24
    return ops.transpose(word ^ (~(word >> 1 | word >> 2) & 0x1111_1111))


def widened(packed: Value, scales: Value) -> Value:
    """From `words` and scale bytes [..., inner / 32, columns] to float32 [..., inner, columns].

    It is exact, and meets a subnormal, which some processors are slow at, only if a scale is tiny.
    """
    *outer, blocks, columns = scales.shape
    exponent = ops.reshape(scales, (*outer, blocks, 1, 1, columns)).astype(DType.U32)
    scale = ops.select(ops.equal(exponent, 0), 1 << 22, exponent << 23).bitcast(DType.F32)
    shift = 28 - 4 * ops.unsqueeze(ops.iota(_CODES_A_WORD), -1)
    word = ops.reshape(packed, (*outer, blocks, _WORDS_A_SCALE, 1, columns))
    leading = (word << shift.bitcast(DType.U32)).bitcast(DType.I32)
    # As a float's sign and leading bits, the codes 0 to 7 are 2, 3, 4, 6, 8, 12, 16 and 24. That
    # is four times their values, except for the 3, which stands for zero.
    plain = ((leading >> 6).bitcast(DType.U32) & 0x81C0_0000 | 0x4000_0000).bitcast(DType.F32)
    values = plain * ops.select(ops.equal(abs(plain), 3), 0, scale * 0.25)
    return ops.reshape(values, (*outer, -1, columns))
