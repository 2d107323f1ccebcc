"""Sorts, searches and running folds. Sorts are stable, so the lowest index wins a tie."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from effects.graph import DType, Value, ops
from effects.graph.primitives import Pointwise
from effects.layers.searching import search_sorted
from interpreters.capture.rules.arithmetic import log_add_exp
from interpreters.capture.rules.rule import (
    Call,
    Kind,
    common_type,
    number,
    numeric,
    table,
    with_axis,
)


def _ranked(x: Value, axis: int, descending: bool, start: int, count: int | None) -> list[Value]:
    x = with_axis(x)
    order = ops.argsort(x, axis, descending=descending)
    order = ops.narrow(order, axis, start, x.shape[axis] if count is None else count)
    return [ops.take_along(x, order, axis), order]


def _sort(_: Call, x: Value, dim: int, descending: bool, *, stable: object = True) -> list[Value]:
    return _ranked(x, dim, descending, 0, None)


def _median(skips_nan: bool) -> Callable[..., object]:
    def rule(call: Call, x: Value, axis: int | None = None, keepdim: bool = False) -> object:
        x, axis = (ops.reshape(x, (-1,)), 0) if axis is None else (with_axis(x), axis)
        if not x.type.count:
            return number(math.nan, call.dtype)
        order = ops.argsort(x, axis)
        numbers = ops.reduce_sum((~ops.is_nan(x)).astype(order.dtype), axis, keepdims=True)
        rank = (numbers - 1) / 2
        if not skips_nan:
            rank = ops.select(numbers < x.shape[axis], numbers, rank)
        where = ops.take_along(order, rank, axis)
        return [ops.take_along(x, where, axis), where][: len(call.results)]

    return rule


def _running(fold: Pointwise) -> Callable[..., Value]:
    return lambda call, x, axis: ops.scan(fold, numeric(with_axis(x).astype(call.stored)), axis)


def _running_extreme(fold: Pointwise) -> Callable[..., list[Value]]:
    def rule(call: Call, x: Value, axis: int) -> list[Value]:
        x, extremes = numeric(with_axis(x)), _running(fold)(call, x, axis)
        reached = ops.equal(x, extremes) | ops.is_nan(x)
        latest = ops.select(reached, ops.coordinate(x.shape, axis), 0)  # as in PyTorch
        return [extremes, ops.scan(Pointwise.MAXIMUM, latest, axis)]

    return rule


def _logcumsumexp(_: Call, x: Value, axis: int) -> Value:
    """By doubling: each round joins in the total from twice as far back."""
    x = with_axis(x)
    widths = [(0, 0)] * len(x.shape)
    for level in range((x.shape[axis] - 1).bit_length()):
        widths[axis] = (1 << level, -(1 << level))
        x = log_add_exp(x, ops.pad(x, widths, -math.inf))
    return x


def _searchsorted(_: Call, ascending: Value, wanted: Value | float, **options: Any) -> Value:
    if options.get("sorter") is not None:
        ascending = ops.take_along(ascending, options["sorter"], -1)
    dtype = common_type(ascending, wanted)
    after_equals = options["right"] or options.get("side") == "right"
    return search_sorted(ascending.astype(dtype), number(wanted, dtype), after_equals=after_equals)


def _repeat_interleave(call: Call, repeats: Value, *, output_size: int) -> Value:
    repeats = with_axis(repeats).astype(DType.I64)
    fits = (repeats >= 0) & ops.equal(ops.reduce_sum(repeats), output_size)
    call.require(fits, f"the repeats must be counts that add up to {output_size}")
    ends = ops.scan(Pointwise.ADD, repeats, 0)
    return search_sorted(ends, ops.iota(output_size, DType.I64), after_equals=True)


RULES = table(Kind.COMPUTE, {"cumsum": _running(Pointwise.ADD)}, partwise=True) | table(
    Kind.COMPUTE,
    {
        "sort": _sort,
        "topk": lambda _, x, count, axis, largest, ordered: _ranked(x, axis, largest, 0, count),
        "kthvalue": lambda _, x, rank, axis, keepdim: _ranked(x, axis, False, rank - 1, 1),
        "median": _median(skips_nan=False),
        "nanmedian": _median(skips_nan=True),
        "cumprod": _running(Pointwise.MULTIPLY),
        "cummax": _running_extreme(Pointwise.MAXIMUM),
        "cummin": _running_extreme(Pointwise.MINIMUM),
        "logcumsumexp": _logcumsumexp,
        "searchsorted": _searchsorted,
        "bucketize": lambda call, x, ends, **options: _searchsorted(call, ends, x, **options),
        "repeat_interleave.Tensor": _repeat_interleave,
    },
)
