"""MXFP4 weights: codes of four bits, of which 32 along the inner axis share a power of two."""

from __future__ import annotations

from effects.graph import DType, Value, ops

_CODES_A_WORD = 8
_WORDS_A_SCALE = 4
CODES_A_SCALE = _CODES_A_WORD * _WORDS_A_SCALE
CODE_OF_ZERO = 1


def words(blocks: Value) -> Value:
    """From bytes [..., columns, inner / 32, 16] to uint32 [..., inner / 8, columns].

    The codes of 0 and of 0.5 trade places, for the sake of `widened`.
    """
    *outer, columns, _, _ = blocks.shape
    quads = ops.unstack(ops.reshape(blocks, (*outer, columns, -1, 4)).astype(DType.U32), -1)
    word = quads[0] | quads[1] << 8 | quads[2] << 16 | quads[3] << 24
    return ops.transpose(traded(word))


def traded(packed: Value) -> Value:
    """With the codes of 0 and of 0.5 exchanged. Twice is no change."""
    return packed ^ (~(packed >> 1 | packed >> 2) & 0x1111_1111)


def widened(packed: Value, scales: Value) -> Value:
    """From `words` and scale bytes [..., inner / 32, columns] to float32 [..., inner, columns].

    It is exact, and meets a subnormal, which some processors are slow at, only if a scale is tiny.
    """
    codes = quadrupled(packed)
    values = codes * ops.select(is_zero(codes), 0, quarter_scales(scales))
    return ops.reshape(values, (*packed.shape[:-2], -1, packed.shape[-1]))


def quadrupled(packed: Value) -> Value:
    """Four times each code's value, unless `is_zero`: [..., blocks, words, codes, columns]."""
    # As a float's sign and leading bits, the codes 0 to 7 are 2, 3, 4, 6, 8, 12, 16 and 24.
    return (_as_leading_bits(packed) | 0x4000_0000).bitcast(DType.F32)


def diminished(untraded: Value) -> Value:
    """Each code's value times 2^-126, in the same shape. A half is then subnormal."""
    return _as_leading_bits(untraded).bitcast(DType.F32)


def _as_leading_bits(packed: Value) -> Value:
    *outer, _, columns = packed.shape
    shift = 28 - 4 * ops.unsqueeze(ops.iota(_CODES_A_WORD), -1)
    word = ops.reshape(packed, (*outer, -1, _WORDS_A_SCALE, 1, columns))
    leading = (word << shift.bitcast(DType.U32)).bitcast(DType.I32)
    return (leading >> 6).bitcast(DType.U32) & 0x81C0_0000


def is_zero(quadrupled: Value) -> Value:
    return ops.equal(abs(quadrupled), 3)


def quarter_scales(scales: Value) -> Value:
    """In a form that broadcasts against `quadrupled`."""
    exponent = ops.reshape(scales, (*scales.shape[:-1], 1, 1, -1)).astype(DType.U32)
    return ops.select(ops.equal(exponent, 0), 1 << 22, exponent << 23).bitcast(DType.F32) * 0.25


def recoded(packed: Value, is_kept: Value, codes: Value) -> Value:
    """The words, with `codes` from 0 to 7 in place of the sizes that are not kept.

    Both have the shape of `quadrupled`.
    """
    words = ops.reshape(packed, (*is_kept.shape[:-2], -1))
    nibbles = zip(ops.unstack(is_kept, -2), ops.unstack(codes, -2), strict=True)
    for number, (kept, code) in enumerate(nibbles):
        words = ops.select(kept, words, words & ~(7 << 4 * number) % (1 << 32) | code << 4 * number)
    return ops.reshape(words, packed.shape)
