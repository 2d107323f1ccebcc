"""Random numbers as a pure function of seed, stream, step and element: Philox4x32-10."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias, final

from attrs import evolve, frozen

from effects.graph import DType, GraphError, Value, ops
from effects.graph.types import working_type
from effects.numerics import coefficients as c
from effects.numerics.floats import ROOT_HALF_BITS, two_to
from effects.numerics.special import erfinv

Words: TypeAlias = tuple[Value, Value, Value, Value]

_PRECISIONS = {DType.BF16: 8, DType.F16: 11, DType.F32: 24, DType.F64: 53}


def philox(counter: Sequence[Value], key: Sequence[Value]) -> Words:
    """Four uint32 words from four of counter and two of key (Salmon, Moraes, Dror and Shaw)."""
    first, second, third, fourth = counter
    key_low, key_high = key
    for _ in range(10):
        first, second, third, fourth = (
            ops.multiply_high(third, 0xCD9E_8D57) ^ second ^ key_low,
            third * 0xCD9E_8D57,
            ops.multiply_high(first, 0xD251_1F53) ^ fourth ^ key_high,
            first * 0xD251_1F53,
        )
        key_low, key_high = key_low + 0x9E37_79B9, key_high + 0xBB67_AE85
    return first, second, third, fourth


@final
@frozen(eq=False)
class Key:
    """Names one sequence of random words. `seed` and `step` are uint64 scalars."""

    seed: Value
    step: Value
    stream: int | Value = 0

    @staticmethod
    def of(seed: int, step: int = 0, stream: int = 0) -> Key:
        return Key(ops.constant(seed, DType.U64), ops.constant(step, DType.U64), stream)

    def substream(self, index: int | Value) -> Key:
        """A key independent of this one and of its other substreams. They nest."""
        # SplitMix64's mixer, a bijection, sends a stream's children far from the small numbers.
        mixed = as_unsigned(self.stream, DType.U64) + 0x9E37_79B9_7F4A_7C15
        mixed = (mixed ^ (mixed >> 30)) * 0xBF58_476D_1CE4_E5B9
        mixed = (mixed ^ (mixed >> 27)) * 0x94D0_49BB_1331_11EB
        return evolve(self, stream=(mixed ^ (mixed >> 31)) + as_unsigned(index, DType.U64))


def as_unsigned(number: int | Value, dtype: DType) -> Value:
    if not isinstance(number, Value):
        return ops.constant(number, dtype)
    if not number.dtype.is_integer:
        raise GraphError(f"expected an integer, received {number.type}")
    return number.astype(dtype)


def joined(high: Value, low: Value) -> Value:
    """A uint64 from two words."""
    return (high.astype(DType.U64) << 32) | low.astype(DType.U64)


def random_words(key: Key, element: Value, draw: int | Value) -> Words:
    """Four uint32 words for each element and draw, both below 2^32. It may be used in a loop."""
    key_low, key_high, third, fourth = _expanded(key)
    position = as_unsigned(element, DType.U32), as_unsigned(draw, DType.U32)
    # The complement keeps these words apart from those of `random_bits` under the same key.
    return philox((*position, third, ~fourth), (key_low, key_high))


def random_bits(key: Key, shape: Sequence[int], offset: int | Value = 0) -> Value:
    """The key's uint32 words from number `offset` on, in row-major order."""
    count = math.prod(shape)
    skipped = 3 if isinstance(offset, Value) else offset % 4
    base_low, base_high = _halves(as_unsigned(offset, DType.U64) >> 2)
    blocks = (count + skipped + 3) // 4
    low, high = base_low + ops.iota(blocks, DType.U32), base_high
    if isinstance(offset, Value) or offset // 4 % (1 << 32) + blocks > 1 << 32:
        high = high + (low < base_low).astype(DType.U32)
    key_low, key_high, third, fourth = _expanded(key)
    words = ops.stack(philox((low, high, third, fourth), (key_low, key_high)), -1)
    words = ops.reshape(words, (4 * blocks,))
    if isinstance(offset, Value):
        dtype = ops.index_type(4 * blocks)
        return ops.reshape(
            ops.gather(words, ops.iota(count, dtype) + (offset & 3).astype(dtype)), shape
        )
    return ops.reshape(ops.narrow(words, 0, skipped, count), shape)


def uniform(key: Key, shape: Sequence[int], dtype: DType, offset: int | Value = 0) -> Value:
    """Multiples of 2^-precision in [0, 1). A binary64 number takes two words."""
    precision = _precision(dtype)
    if dtype is DType.F64:
        return _top_bits(_wide_bits(key, shape, offset), precision, dtype) * two_to(-precision)
    whole = _top_bits(random_bits(key, shape, offset), precision, DType.F32)
    return (whole * two_to(-precision)).astype(dtype)


def normal(key: Key, shape: Sequence[int], dtype: DType, offset: int | Value = 0) -> Value:
    """Standard normal numbers by inversion. A binary64 number takes two words."""
    draw = _wide_bits if dtype is DType.F64 else random_bits
    return normal_from_bits(draw(key, shape, offset), dtype)


def open_unit(bits: Value, dtype: DType) -> Value:
    """The middle of the cell of (0, 1) that the leading bits of a uint32 or uint64 name."""
    kept = min(_precision(dtype) - 1, bits.dtype.bits)
    working = working_type(dtype)
    return ops.fma(_top_bits(bits, kept, working), two_to(-kept), two_to(-kept - 1)).astype(dtype)


def normal_from_bits(bits: Value, dtype: DType = DType.F32) -> Value:
    """The normal quantile of a uint32 read as a fraction. Complementing the bits negates it.

    Below binary64 this is the hot path of simulation: 31 bits count, and nothing branches.
    """
    if _precision(dtype) > 24:
        return erfinv(ops.fma(open_unit(bits, dtype), 2, -1)) * (2 * c.ROOT_HALF[dtype][0])
    # With u = odd / 2^32, these are u - 1/2 and min(u, 1 - u), each rounded once, times 2^32.
    odd = bits | 1
    centred = (odd ^ 0x8000_0000).bitcast(DType.I32).astype(DType.F32)
    tail = abs(odd.bitcast(DType.I32).astype(DType.F32))
    gap = (tail * (two_to(32) - tail)).bitcast(DType.I32)
    # log2(4 u (1 - u)) lies in [-30, 0]. It is taken about the middle of that range.
    exponent = ((gap >> 23) - (127 + 62 - 15)).astype(DType.F32)
    significand = ((gap & 0x7F_FFFF) | 0x3F80_0000).bitcast(DType.F32)
    logarithm = exponent + c.QUICK_LOG2[DType.F32](significand)
    return (centred * c.QUICK_NORMAL[DType.F32](logarithm)).astype(dtype)


def normal_pair_from_bits(
    radial: Value, angular: Value, variance: Value | None = None
) -> tuple[Value, Value]:
    """Two independent binary32 normals by Box and Muller's method, for the work of one quantile.

    Giving their `variance` here saves the caller a square root.
    """
    scaled = (radial | 1).astype(DType.F32).bitcast(DType.I32)  # 2^32 u, for u in (0, 1]
    least = ROOT_HALF_BITS[DType.F32]
    # u = 2^exponent (1 + fraction), with 1 + fraction in [sqrt(1/2), sqrt(2)).
    exponent = (scaled - (least + (32 << 23))) >> 23
    fraction = ((scaled - least & 0x7F_FFFF) + least).bitcast(DType.F32) - 1.0
    whole = exponent.astype(DType.F32) * (-2 * c.LN2[DType.F32][0])
    squared_radius = ops.fma(fraction, c.QUICK_RADIUS[DType.F32](fraction), whole)
    radius = ops.sqrt(squared_radius if variance is None else squared_radius * variance)
    # The angle, in quarter turns, covers half the circle. The lowest bit picks the half.
    angle = (angular | 1).bitcast(DType.I32).astype(DType.F32) * two_to(-31)
    signed = ops.select(ops.equal(angular & 1, 0), radius, -radius)
    square = angle * angle
    return signed * c.QUICK_COS[DType.F32](square), signed * angle * c.QUICK_SIN[DType.F32](square)


def _expanded(key: Key) -> Words:
    """Philox's key and the upper half of its counter: distinct for each step and stream."""
    return philox((*_halves(key.step), *_halves(key.stream)), _halves(key.seed))


def _halves(number: int | Value) -> tuple[Value, Value]:
    wide = as_unsigned(number, DType.U64)
    return wide.astype(DType.U32), (wide >> 32).astype(DType.U32)


def _wide_bits(key: Key, shape: Sequence[int], offset: int | Value) -> Value:
    start = as_unsigned(offset, DType.U64) * 2 if isinstance(offset, Value) else offset * 2
    return joined(*ops.unstack(random_bits(key, (*shape, 2), start), -1))


def _top_bits(bits: Value, count: int, dtype: DType) -> Value:
    if bits.dtype not in (DType.U32, DType.U64):
        raise GraphError(f"random bits are uint32 or uint64, not {bits.type}")
    if count == bits.dtype.bits:
        return bits.astype(dtype)
    # Processors convert signed integers faster.
    return (bits >> (bits.dtype.bits - count)).bitcast(bits.dtype.signed).astype(dtype)


def _precision(dtype: DType) -> int:
    if dtype not in _PRECISIONS:
        raise GraphError(f"expected a floating-point type, received {dtype}")
    return _PRECISIONS[dtype]
