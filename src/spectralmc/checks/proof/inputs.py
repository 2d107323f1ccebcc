"""Inputs that are the same bits everywhere: SHAKE-128 of a label, shaped by integer arithmetic."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence

import numpy as np

from effects.arrays import Array
from effects.graph import DType, Shape

FLOATS = DType.F32, DType.F64
FRACTION_BITS = {DType.BF16: 7, DType.F16: 10, DType.F32: 23, DType.F64: 52}


def bias(dtype: DType) -> int:
    return (1 << (dtype.bits - FRACTION_BITS[dtype] - 2)) - 1


def patterns(label: str, dtype: DType, shape: Shape) -> Array:
    """Every bit pattern is equally likely."""
    data = hashlib.shake_128(label.encode()).digest(math.prod(shape) * dtype.size)
    words = np.frombuffer(data, f"<u{dtype.size}").reshape(shape)
    return Array(dtype, (words & 1 if dtype is DType.BOOL else words).view(dtype.numpy))


def integers(label: str, dtype: DType, shape: Shape, lowest: int, highest: int) -> Array:
    words = patterns(label, DType.U32, shape).data.astype(np.int64)
    return Array(dtype, (lowest + words % (highest - lowest + 1)).astype(dtype.numpy))


def floats(label: str, dtype: DType, shape: Shape, lowest: int = -4, highest: int = 3) -> Array:
    """Random signs and fractions, with exponents in a range. Exponent `-bias` means subnormal."""
    unsigned, fraction_bits = dtype.unsigned, FRACTION_BITS[dtype]
    sign_and_fraction = 1 << (dtype.bits - 1) | (1 << fraction_bits) - 1
    field = integers(f"{label}, exponent", unsigned, shape, 0, highest - lowest).data
    field = (field + (lowest + bias(dtype))) << fraction_bits
    words = patterns(label, unsigned, shape).data & sign_and_fraction | field
    return Array(dtype, words.view(dtype.numpy))


def from_bits(words: Iterable[int], dtype: DType) -> Array:
    wrapped = [word % (1 << dtype.bits) for word in words]
    return Array(dtype, np.array(wrapped, dtype.unsigned.numpy).view(dtype.numpy))


def joined(pieces: Sequence[Array]) -> Array:
    return Array(pieces[0].dtype, np.concatenate([piece.data for piece in pieces]))


def corners(dtype: DType) -> Array:
    """The values at which an operation's rule changes, with both signs."""
    if dtype is DType.BOOL:
        return from_bits([0, 1], dtype)
    top = 1 << (dtype.bits - 1)
    if dtype.is_integer:
        sizes = [0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.bits + 1, top // 2, top - 1, top]
        return from_bits([*sizes, *(-size for size in sizes)], dtype)
    precision = FRACTION_BITS[dtype] + 1
    unit = 1 << (precision - 1)
    one, infinity = bias(dtype) * unit, top - unit
    sizes = [
        *(0, 1, 3, unit // 2, unit - 1, unit, unit + 1),  # about the subnormals
        one - precision * unit,  # added to 1, a tie
        *(one - unit - 1, one - unit, one - 1, one, one + 1, one + unit),  # about 1/2, 1 and 2
        *(one + unit // 2, one + unit + unit // 4, one + unit + unit // 2),  # 1.5, 2.5 and 3
        *(one + (precision - 1) * unit - 1, one + (precision - 1) * unit + 1),  # the last fractions
        *(infinity - 1, infinity),
        *(infinity + 1, infinity + unit // 2 + 5),  # a signalling and a quiet NaN, with payloads
    ]
    return from_bits([*sizes, *(top + size for size in sizes)], dtype)


def corner_pairs(dtype: DType) -> tuple[Array, Array]:
    """Every corner against every corner."""
    values = corners(dtype).data
    return Array(dtype, np.repeat(values, len(values))), Array(dtype, np.tile(values, len(values)))


def among_corners(label: str, dtype: DType, shape: Shape) -> Array:
    values = corners(dtype).data
    return Array(dtype, values[integers(label, DType.I32, shape, 0, len(values) - 1).data])
