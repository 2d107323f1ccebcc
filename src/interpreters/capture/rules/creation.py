"""Tensors made from nothing. Uninitialised memory reads as zeros."""

from __future__ import annotations

from effects.graph import DType, Value, ops
from effects.numerics import functions as f
from interpreters.capture.rules.rule import Call, Kind, number, table


def _arange(call: Call, start: float, _end: float, step: float = 1) -> Value:
    (count,) = call.shape
    whole = call.dtype.is_integer or (isinstance(start, int) and isinstance(step, int))
    dtype = DType.I64 if whole else DType.F64
    if (start, step) == (0, 1):
        return ops.iota(count, DType.I64 if call.dtype is DType.I64 else DType.I32)
    return ops.iota(count, dtype) * number(step, dtype) + number(start, dtype)


def _linspace(call: Call, start: Value | float, end: Value | float, count: int) -> Value:
    """From both ends towards the middle, so that each end is exact."""
    first, last = (number(each, DType.F64) for each in (start, end))
    if call.dtype.is_integer:
        first, last = ops.truncate(first), ops.truncate(last)
    return _spaced(first, last, count)


def _spaced(first: Value, last: Value, count: int) -> Value:
    if count == 1:
        return first
    position, step = ops.iota(count, DType.F64), (last - first) / (count - 1)
    from_the_end = last - step * (count - 1 - position)
    return ops.select(position < count // 2, first + step * position, from_the_end)


def _logspace(_: Call, start: Value | float, end: Value | float, count: int, base: float) -> Value:
    exponents = _spaced(number(start, DType.F64), number(end, DType.F64), count)
    return f.pow(ops.constant(base, DType.F64), exponents)


def _eye(call: Call, *_: int) -> Value:
    return ops.equal(ops.coordinate(call.shape, 0), ops.coordinate(call.shape, 1))


RULES = table(
    Kind.MOVE,
    {
        "zeros zeros_like new_zeros zero _efficientzerotensor empty empty_like new_empty "
        "empty_strided new_empty_strided empty_permuted": (
            lambda call, *_: ops.constant(0, call.stored)
        ),
        "full full_like new_full fill scalar_tensor": (
            lambda call, *arguments: number(arguments[-1], call.stored)
        ),
        "linspace": _linspace,
    },
    partwise=True,
) | table(
    Kind.MOVE,
    {
        "ones ones_like new_ones": lambda call, *_: ops.constant(1, call.stored),
        "arange.default": lambda call, end: _arange(call, 0, end),
        "arange": _arange,
        "logspace": _logspace,
        "eye": _eye,
    },
)
