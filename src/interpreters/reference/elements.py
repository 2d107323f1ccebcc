"""The meaning of the primitives that work on single elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from effects.graph import DType
from effects.graph.primitives import Pointwise
from effects.graph.types import CANONICAL_NAN
from interpreters.reference.fma import fma

Data: TypeAlias = NDArray[Any]


def canonical(x: Data) -> Data:
    """Arithmetic gives one NaN, whatever NaNs went in."""
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return x
    missing = np.isnan(x)
    if not missing.any():
        return x
    dtype = DType(x.dtype.name)
    return np.where(missing, np.array(CANONICAL_NAN[dtype], dtype.unsigned.numpy).view(x.dtype), x)


def pointwise(operation: Pointwise, *operands: Data) -> Data:
    if operation is Pointwise.SELECT:
        condition, if_true, if_false = operands
        return np.where(condition, if_true, if_false)
    return canonical(_MEANINGS[operation](*operands))


def convert(x: Data, source: DType, target: DType) -> Data:
    if source is DType.BF16:
        return canonical(np.asarray(x.astype(np.uint32) << 16).view(np.float32))
    if target is DType.BF16:
        bits = x.view(np.uint32)
        rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(x), CANONICAL_NAN[target], rounded).astype(np.uint16)
    if source.is_float and target.is_integer:
        lowest, highest = target.integer_range
        above, below = x >= float(highest + 1), x <= float(lowest)
        inside = np.where(above | below | np.isnan(x), 0, x).astype(target.numpy)
        number = target.numpy.type
        return np.where(above, number(highest), np.where(below, number(lowest), inside))
    return canonical(x.astype(target.numpy))


def _divide(dividend: Data, divisor: Data) -> Any:
    if dividend.dtype.kind == "f":
        return dividend / divisor
    whole = dividend - _remainder(dividend, divisor)
    return np.where(divisor == 0, 0, whole // np.where(divisor == 0, 1, divisor))


def _remainder(dividend: Data, divisor: Data) -> Any:
    return np.where(divisor == 0, dividend, np.fmod(dividend, np.where(divisor == 0, 1, divisor)))


def _minimum(left: Data, right: Data) -> Any:
    return np.where(left == right, np.where(np.signbit(left), left, right), np.minimum(left, right))


def _maximum(left: Data, right: Data) -> Any:
    return np.where(left == right, np.where(np.signbit(left), right, left), np.maximum(left, right))


def _shift_left(x: Data, count: Data) -> Any:
    fits = (count >= 0) & (count < 8 * x.itemsize)
    return np.where(fits, x << np.where(fits, count, 0), 0)


def _shift_right(x: Data, count: Data) -> Any:
    fits = (count >= 0) & (count < 8 * x.itemsize)
    return np.where(fits, x >> np.where(fits, count, 0), x >> (8 * x.itemsize - 1) >> 1)


def _multiply_high(left: Data, right: Data) -> Any:
    return ((left.astype(np.uint64) * right) >> 32).astype(np.uint32)


_MEANINGS: dict[Pointwise, Callable[..., Any]] = {
    Pointwise.ADD: np.add,
    Pointwise.SUBTRACT: np.subtract,
    Pointwise.MULTIPLY: np.multiply,
    Pointwise.DIVIDE: _divide,
    Pointwise.REMAINDER: _remainder,
    Pointwise.MULTIPLY_HIGH: _multiply_high,
    Pointwise.FMA: fma,
    Pointwise.SQRT: np.sqrt,
    Pointwise.NEGATE: np.negative,
    Pointwise.ABS: np.abs,
    Pointwise.FLOOR: np.floor,
    Pointwise.ROUND: np.rint,
    Pointwise.MINIMUM: _minimum,
    Pointwise.MAXIMUM: _maximum,
    Pointwise.AND: np.bitwise_and,
    Pointwise.OR: np.bitwise_or,
    Pointwise.XOR: np.bitwise_xor,
    Pointwise.SHIFT_LEFT: _shift_left,
    Pointwise.SHIFT_RIGHT: _shift_right,
    Pointwise.LESS: np.less,
    Pointwise.LESS_EQUAL: np.less_equal,
    Pointwise.EQUAL: np.equal,
}
