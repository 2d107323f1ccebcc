"""Tensors made from nothing. Uninitialised memory reads as zeros."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from effects.graph import DType, Value, ops
from effects.numerics import functions as f
from interpreters.capture.rules.rule import Call, Kind, NotSupported, number, table


def _arange(call: Call, start: float, _end: float, step: float = 1) -> Value:
    (count,) = call.shape
    whole = call.dtype.is_integer or (isinstance(start, int) and isinstance(step, int))
    dtype = DType.I64 if whole else DType.F64
    if (start, step) == (0, 1):
        return ops.iota(count, DType.I64 if call.dtype is DType.I64 else None)
    return ops.iota(count, dtype) * number(step, dtype) + number(start, dtype)


def _count_up(call: Call, end: float) -> Value:
    return _arange(call, 0, end)


def _linspace(call: Call, start: Value | float, end: Value | float, count: int) -> Value:
    """From both ends towards the middle, so that each end is exact."""
    first, last = (number(each, DType.F64) for each in (start, end))
    if call.dtype.is_integer:
        first, last = ops.truncate(first), ops.truncate(last)
    if count == 1:
        return first
    position, step = ops.iota(count, DType.F64), (last - first) / (count - 1)
    from_the_end = last - step * (count - 1 - position)
    return ops.select(position < count // 2, first + step * position, from_the_end)


def _logspace(
    call: Call, start: Value | float, end: Value | float, count: int, base: float
) -> Value:
    if call.dtype.is_integer:
        raise NotSupported("truncating powers to integers turns on their last bit: use floats")
    return f.pow(ops.constant(base, DType.F64), _linspace(call, start, end, count))


def _frequencies(signed: bool) -> Callable[..., Value]:
    def rule(call: Call, count: int, spacing: float) -> Value:
        cycles = ops.iota(call.shape[0], DType.F64)
        cycles = ops.select(cycles < count / 2, cycles, cycles - count) if signed else cycles
        return cycles / (count * spacing)

    return rule


def _window(level: float, swing: float) -> Callable[..., Value]:
    def rule(
        _: Call, count: int, periodic: bool = True, alpha: float = level, beta: float = swing
    ) -> Value:
        if count == 1:
            return ops.constant(1, DType.F64)
        half_turns = ops.iota(count, DType.F64) * 2 / (count if periodic else count - 1)
        return alpha - beta * f.sincos_pi(half_turns)[1]

    return rule


def _triangle_indices(indices: Callable[..., ArrayLike]) -> Callable[..., Value]:
    return lambda _, rows, columns, offset: ops.table(indices(rows, offset, columns), DType.I64)


def _eye(call: Call, *_: int) -> Value:
    dtype = ops.index_type(max(call.shape))
    return ops.equal(*(ops.coordinate(call.shape, axis, dtype) for axis in (0, 1)))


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
        "arange.default": _count_up,
        "arange": _arange,
        "logspace": _logspace,
        "eye": _eye,
        "fft_fftfreq": _frequencies(signed=True),
        "fft_rfftfreq": _frequencies(signed=False),
        "hann_window": _window(0.5, 0.5),
        "hamming_window": _window(0.54, 0.46),
        "tril_indices": _triangle_indices(np.tril_indices),
        "triu_indices": _triangle_indices(np.triu_indices),
    },
)
