"""Reading and writing at computed positions. Repeated positions are written in row-major order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from effects.graph import DType, Shape, Value, ops
from effects.graph.primitives import Pointwise, identity
from effects.graph.types import broadcast_shapes
from interpreters.capture.rules.arithmetic import floor_divide
from interpreters.capture.rules.reductions import norm
from interpreters.capture.rules.rule import (
    Call,
    Kind,
    NotSupported,
    number,
    numeric,
    table,
    with_axis,
)

Write = Callable[[Value, Value, Pointwise | None], Value]
"""Takes a base, updates and a fold, and has the positions built in."""

_FOLDS = {
    **dict.fromkeys(("add", "sum", "mean"), Pointwise.ADD),
    **dict.fromkeys(("multiply", "prod"), Pointwise.MULTIPLY),
    "amax": Pointwise.MAXIMUM,
    "amin": Pointwise.MINIMUM,
}


def _checked(call: Call, index: Value, extent: int, *, wraps: bool = False) -> Value:
    index = index.astype(DType.I64)
    inside = (index >= (-extent if wraps else 0)) & (index < extent)
    call.require(inside, f"an index is out of range for an axis of {extent}")
    return ops.select(index < 0, index + extent, index) if wraps else index


def _scatter(base: Value, index: Value, updates: Value, fold: Pointwise | None) -> Value:
    if fold is not None:
        base = numeric(base)
    return ops.scatter(base, index, updates.astype(base.dtype), fold)


def _rows_writer(index: Value, axis: int) -> Write:
    """Whole slices along `axis`, one for each element of `index`."""

    def write(base: Value, updates: Value, fold: Pointwise | None) -> Value:
        at, count = axis % len(base.shape), index.type.count
        before, after = math.prod(base.shape[:at]), math.prod(base.shape[at + 1 :])
        shape = (before, count, after)
        written = _scatter(
            ops.reshape(base, (before, base.shape[at], after)),
            ops.broadcast(ops.reshape(index, (count,)), shape[:2]),
            ops.reshape(updates, shape) if updates.shape else ops.broadcast(updates, shape),
            fold,
        )
        return ops.reshape(written, base.shape)

    return write


def _elements_writer(index: Value, axis: int) -> Write:
    """Single elements: `index` gives the position along `axis`, and may be the smaller."""

    def write(base: Value, updates: Value, fold: Pointwise | None) -> Value:
        if updates.shape:
            for each, extent in enumerate(index.shape):
                updates = ops.narrow(updates, each, 0, extent)
        widths = [(0, whole - own) for whole, own in zip(base.shape, index.shape, strict=True)]
        widths[axis] = (0, 0)
        rows = ops.move_axis(base, axis, -1)
        batch, count = math.prod(rows.shape[:-1]), index.shape[axis]

        def as_rows(x: Value, fill: int, shape: Shape) -> Value:
            padded = ops.pad(ops.broadcast(x, index.shape), widths, fill)
            return ops.reshape(ops.move_axis(padded, axis, -1), shape)

        written = _scatter(
            ops.reshape(rows, (batch, rows.shape[-1], 1)),
            as_rows(index, -1, (batch, count)),
            as_rows(updates, 0, (batch, count, 1)),
            fold,
        )
        return ops.move_axis(ops.reshape(written, rows.shape), -1, axis)

    return write


def _reduced(
    write: Write, base: Value, new: Value, reduce: str | None, include_self: bool
) -> Value:
    if reduce is None:
        return write(base, new, None)
    base, fold = numeric(base), _FOLDS[reduce]
    if not include_self:
        base = write(base, ops.constant(identity(fold, base.dtype), base.dtype), None)
    result = write(base, new, fold)
    if reduce != "mean":
        return result
    start = ops.full(base.shape, include_self, ops.index_type(new.type.count + 1))
    counts = write(start, ops.constant(1, start.dtype), Pointwise.ADD)
    divisor = ops.maximum(counts, 1).astype(result.dtype)
    return result / divisor if result.dtype.is_float else floor_divide(result, divisor)


def _writing(
    writer: Callable[[Value, int], Write], fixed: str | None = None
) -> Callable[..., Value]:
    def rule(
        call: Call,
        base: Value,
        axis: int,
        index: Value,
        new: Value | float,
        reduce: str | None = fixed,
        *,
        include_self: bool = True,
        alpha: float = 1,
    ) -> Value:
        base, new = with_axis(base), number(new, base.dtype)
        if index.type.count == 0:
            return base
        if alpha != 1:
            new = numeric(new) * number(alpha, call.dtype)
        write = writer(_checked(call, with_axis(index), base.shape[axis]), axis)
        return _reduced(write, base, new, reduce, include_self)

    return rule


def _index_fill(call: Call, base: Value, axis: int, index: Value, fill: Value | float) -> Value:
    base = with_axis(base)
    write = _rows_writer(_checked(call, index, base.shape[axis], wraps=True), axis)
    return write(base, number(fill, base.dtype), None)


def _gather(call: Call, x: Value, axis: int, index: Value, *, sparse_grad: bool) -> Value:
    x = with_axis(x)
    return ops.take_along(x, _checked(call, with_axis(index), x.shape[axis]), axis)


def _index_select(call: Call, x: Value, axis: int, index: Value) -> Value:
    x = with_axis(x)
    return ops.take(x, _checked(call, index, x.shape[axis]), axis)


def _advanced(
    call: Call, x: Value, indices: Sequence[Value | None]
) -> tuple[list[int], int, list[Value]]:
    """NumPy's rule: an order that puts the indexed axes together, where, and their indices."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    others = [axis for axis in range(len(x.shape)) if axis not in given]
    start = min(given) if max(given) - min(given) + 1 == len(given) else 0
    checked = [_checked(call, index, x.shape[axis], wraps=True) for axis, index in given.items()]
    return [*others[:start], *given, *others[start:]], start, checked


def _merged(x: Value, start: int, indices: Sequence[Value]) -> tuple[Value, Value]:
    """`x` with the indexed axes as one, and the index into that."""
    end = start + len(indices)
    flat = indices[0]
    for index, extent in zip(indices[1:], x.shape[start + 1 : end], strict=True):
        flat = flat * extent + index
    return ops.reshape(x, (*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])), flat


def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    order, start, checked = _advanced(call, x, indices)
    return ops.take(*_merged(ops.transpose(x, order), start, checked), start)


def _index_put(
    call: Call, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool, *_: bool
) -> Value:
    order, start, checked = _advanced(call, x, indices)
    together = ops.transpose(x, order)
    merged, flat = _merged(together, start, checked)
    shape = (*merged.shape[:start], *flat.shape, *merged.shape[start + 1 :])
    new = ops.reshape(ops.broadcast(new, broadcast_shapes(new.shape, shape)), shape)
    written = _rows_writer(flat, start)(merged, new, Pointwise.ADD if accumulate else None)
    back = [order.index(axis) for axis in range(len(order))]
    return ops.transpose(ops.reshape(written, together.shape), back)


def _counted(chosen: Value) -> Value:
    return ops.scan(Pointwise.ADD, chosen.astype(ops.index_type(chosen.type.count)), 0)


def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    chosen = ops.reshape(ops.broadcast(mask, call.shape), (-1,))
    counts = _counted(chosen)
    supplied = min(source.type.count, counts.dtype.integer_range[1])
    call.require(counts <= supplied, "the mask chooses more elements than the source has")
    supply = ops.pad(ops.reshape(source, (-1,)), [(1, 0)])
    return ops.select(mask, ops.reshape(ops.take(supply, counts), call.shape), x)


def _masked_scatter_backward(call: Call, gradient: Value, mask: Value, shape: Shape) -> Value:
    chosen = ops.reshape(ops.broadcast(mask, gradient.shape), (-1,))
    index = ops.select(chosen, _counted(chosen) - 1, -1)
    return _rows_writer(index, 0)(ops.full((math.prod(shape),), 0, gradient.dtype), gradient, None)


def _embedding(call: Call, weight: Value, index: Value, *settings: Any) -> Value:
    if settings[-1]:
        raise NotSupported("sparse gradients are not supported: use sparse=False")
    return _index_select(call, weight, 0, index)


def _embedding_backward(call: Call, gradient: Value, index: Value, *settings: Any) -> Value:
    rows, padding, by_frequency = settings
    add = _rows_writer(ops.select(ops.equal(index, padding), -1, index), 0)
    total = add(ops.full(call.shape, 0, call.dtype), gradient, Pointwise.ADD)
    if not by_frequency:
        return total
    counting = ops.index_type(index.type.count)
    counts = add(ops.full((rows, 1), 0, counting), ops.constant(1, counting), Pointwise.ADD)
    return total / ops.maximum(counts, 1).astype(total.dtype)


def _embedding_renorm(call: Call, weight: Value, index: Value, most: float, order: float) -> Value:
    rows = weight.shape[0]
    mark = _rows_writer(_checked(call, index, rows, wraps=True), 0)
    used = mark(ops.full((rows, 1), False, DType.BOOL), ops.constant(True, DType.BOOL), None)
    norms = ops.reshape(norm(numeric(weight), order, [1]), (rows, 1))
    shrunk = numeric(weight) * (most / (norms + 1e-7))
    return ops.select(used & (norms > most), shrunk.astype(weight.dtype), weight)


def _flat(x: Value) -> Value:
    return ops.reshape(x, (-1,))


RULES = table(
    Kind.MOVE,
    {
        "gather": _gather,
        "index_select": _index_select,
        "index _unsafe_index": _index,
        "take": lambda call, x, index: _index(call, _flat(x), [index]),
        "embedding": _embedding,
        "embedding_dense_backward": _embedding_backward,
        "index_put _index_put_impl _unsafe_index_put": _index_put,
        "put": lambda call, x, index, new, accumulate: _index_put(
            call, _flat(x), [_flat(index)], _flat(new), accumulate
        ),
        "scatter.src scatter.value": _writing(_elements_writer),
        "scatter_add": _writing(_elements_writer, "add"),
        "index_copy": _writing(_rows_writer),
        "index_add": _writing(_rows_writer, "add"),
        "index_fill": _index_fill,
        "masked_scatter": _masked_scatter,
        "masked_scatter_backward": _masked_scatter_backward,
    },
    partwise=True,
) | table(
    Kind.MOVE,
    {
        "scatter scatter_reduce": _writing(_elements_writer),
        "index_reduce": _writing(_rows_writer),
        "embedding_renorm": _embedding_renorm,
    },
)
