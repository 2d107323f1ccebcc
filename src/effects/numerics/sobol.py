"""Sobol points with Joe and Kuo's direction numbers, in Gray code order as in SciPy."""

from __future__ import annotations

from effects.graph import DType, GraphError, Value, ops
from effects.numerics.philox import Key, as_unsigned, open_unit, random_bits
from effects.numerics.sobol_directions import PACKED

MAX_DIMENSIONS = 1 + len(PACKED)


def sobol(key: Key, count: int, dimensions: int, dtype: DType, start: int | Value = 0) -> Value:
    """[count, dimensions] scrambled points inside the unit cube, from point number `start` on."""
    index_bits = 32 if isinstance(start, Value) else max(start + count - 1, 1).bit_length()
    index = ops.iota(count, DType.U32) + as_unsigned(start, DType.U32)
    bits = sobol_bits(ops.unsqueeze(index, 1), ops.iota(dimensions), dimensions, index_bits)
    return open_unit(scrambled(bits, random_bits(key, (dimensions,))), dtype)


def sobol_bits(index: Value, dimension: Value, dimensions: int, index_bits: int = 32) -> Value:
    """An unscrambled coordinate as a uint32 fraction. XOR with a random word shifts it digitally.

    The operands broadcast, with `dimension < dimensions` and `index < 2^index_bits`.
    """
    if not 1 <= dimensions <= MAX_DIMENSIONS:
        raise GraphError(f"Sobol points have 1 to {MAX_DIMENSIONS} dimensions, not {dimensions}")
    if not 1 <= index_bits <= 32:
        raise GraphError(f"a Sobol index has 1 to 32 bits, not {index_bits}")
    index = as_unsigned(index, DType.U32)
    gray = index ^ (index >> 1)
    rows = [_directions(each, index_bits) for each in range(dimensions)]
    result = ops.constant(0, DType.U32)
    for bit, column in enumerate(zip(*rows, strict=True)):
        direction = ops.gather(ops.table(column, DType.U32), dimension.astype(DType.I32))
        result = result ^ ops.select(ops.equal(gray & (1 << bit), 0), 0, direction)
    return result


def scrambled(bits: Value, seed_word: Value) -> Value:
    """Owen's nested scrambling by a hash: whether a bit flips depends only on the bits above it.

    Sums and products carry upwards alone, so they act on the reversed word (Laine and Karras). The
    multipliers are Vegdahl's. Give each dimension a random `seed_word` of its own.
    """
    word = _reversed(bits)
    word = word ^ (word * 0x3D20_ADEA)
    word = (word + seed_word) * ((seed_word >> 16) | 1)
    word = word ^ (word * 0x0552_6C56)
    return _reversed(word ^ (word * 0x53A2_2864))


def _reversed(word: Value) -> Value:
    for shift, mask in ((1, 0x5555_5555), (2, 0x3333_3333), (4, 0x0F0F_0F0F), (8, 0x00FF_00FF)):
        word = ((word >> shift) & mask) | ((word & mask) << shift)
    return (word >> 16) | (word << 16)


def _directions(dimension: int, count: int) -> list[int]:
    """The first direction numbers of a dimension, by Bratley and Fox's recurrence."""
    if dimension == 0:
        return [1 << (31 - bit) for bit in range(count)]
    packed, degree = divmod(int(PACKED[dimension - 1], 36), 32)
    packed, polynomial = divmod(packed, 1 << degree)
    numbers = []
    for bit in range(degree):
        packed, initial = divmod(packed, 1 << bit)
        numbers.append((2 * initial + 1) << (31 - bit))
    lags = [lag for lag in range(1, degree + 1) if polynomial >> (degree - lag) & 1]
    while len(numbers) < count:
        following = numbers[-degree] >> degree
        for lag in lags:
            following ^= numbers[-lag]
        numbers.append(following)
    return numbers[:count]
