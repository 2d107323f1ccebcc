"""Conversions between binary32 and the 16-bit floats, in integer operations that any target has."""

from __future__ import annotations

from effects.graph import DType, Value, ops
from effects.graph.types import CANONICAL_NAN

_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL = 0x3880_0000  # 2^-14 in binary32
_ROUNDS_TO_INFINITY = 0x477F_F000  # 65520
_SUBNORMAL_STEP = 1 / (1 << 24)


def widened(x: Value) -> Value:
    bits = x.bitcast(DType.U16).astype(DType.U32)
    if x.dtype is DType.BF16:
        return (bits << 16).bitcast(DType.F32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = magnitude.bitcast(DType.I32).astype(DType.F32) * _SUBNORMAL_STEP
    finite = ops.select(magnitude < 0x400, subnormal.bitcast(DType.U32), normal)
    unsigned = ops.select(magnitude < 0x7C00, finite, normal + _REBIAS)
    return (unsigned | ((bits & 0x8000) << 16)).bitcast(DType.F32)


def narrowed(x: Value, dtype: DType) -> Value:
    bits = x.bitcast(DType.U32)
    if dtype is DType.BF16:
        rounded = _without_low_bits(bits, 16)
    else:
        magnitude = bits & 0x7FFF_FFFF
        normal = _without_low_bits(magnitude - _REBIAS, 13)
        # Beside 0.5, binary32's own spacing is that of the float16 subnormals.
        subnormal = (abs(x) + 0.5).bitcast(DType.U32) - 0x3F00_0000
        finite = ops.select(magnitude < _SMALLEST_NORMAL, subnormal, normal)
        unsigned = ops.select(magnitude < _ROUNDS_TO_INFINITY, finite, 0x7C00)
        rounded = unsigned | ((bits >> 16) & 0x8000)
    result = ops.select(ops.equal(x, x), rounded, CANONICAL_NAN[dtype])
    return result.astype(DType.U16).bitcast(dtype)


def _without_low_bits(bits: Value, dropped: int) -> Value:
    """Shift right, rounding to nearest and ties to even."""
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
