"""Views, the operations that write through one, and their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from effects.graph import Value, ops
from effects.graph.types import row_major_strides
from effects.layers.overwriting import overwrite
from interpreters.capture.rules.rule import Call, Kind, Piece, table, with_axis


def swapped(x: Value, first: int, second: int) -> Value:
    if not x.shape:
        return x
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return ops.transpose(x, order)


def _slice(x: Value, axis: int, start: int | None, end: int | None, step: int) -> Value:
    chosen = range(x.shape[axis])[start:end:step]
    return ops.narrow(x, axis, chosen.start, len(chosen), step)


def _select(x: Value, axis: int, index: int) -> Value:
    shape = list(x.shape)
    index %= shape.pop(axis)
    return ops.reshape(ops.narrow(x, axis, index, 1), shape)


def _diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    strides = row_major_strides(x.shape)
    others = [
        a for a in range(len(x.shape)) if a not in (first % len(strides), second % len(strides))
    ]
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(x.shape[first] - row, x.shape[second] - column), 0)
    return ops.view(
        x,
        [x.shape[axis] for axis in others] + [length],
        [strides[axis] for axis in others] + [strides[first] + strides[second]],
        row * strides[first] + column * strides[second],
    )


def _unfold(piece: Piece, x: Value, axis: int, size: int, step: int) -> Value:
    if not x.shape:
        return ops.broadcast(x, piece.shape)
    strides = list(row_major_strides(x.shape))
    strides.append(strides[axis])
    strides[axis % len(x.shape)] *= step
    return ops.view(x, piece.shape, strides)


def _split(piece: Piece, x: Value, sizes: int | list[int], axis: int) -> Value:
    start = sizes * piece.position if isinstance(sizes, int) else sum(sizes[: piece.position])
    return ops.narrow(x, axis, start, piece.shape[axis])


def _scattering(view: Callable[..., Value]) -> Callable[..., Value]:
    def rule(_: Call, base: Value, new: Value, *settings: Any) -> Value:
        return overwrite(base, lambda x: view(x, *settings), new.astype(base.dtype))

    return rule


def _backward(view: Callable[..., Value]) -> Callable[..., Value]:
    def rule(call: Call, gradient: Value, _shape: object, *settings: Any) -> Value:
        return _scattering(view)(call, ops.full(call.shape, 0, gradient.dtype), gradient, *settings)

    return rule


def _diagonal_embed(call: Call, x: Value, *settings: int) -> Value:
    return _backward(_diagonal)(call, x, None, *settings)


RULES = table(
    Kind.VIEW,
    {
        "view.default _unsafe_view _reshape_alias squeeze unsqueeze alias detach": (
            lambda piece, x, *_: ops.reshape(x, piece.shape)
        ),
        "expand": lambda piece, x, *_: ops.broadcast(x, piece.shape),
        "t": lambda _, x: swapped(x, 0, -1),
        "transpose": lambda _, x, first, second: swapped(x, first, second),
        "permute": lambda _, x, order: ops.transpose(x, order),
        "slice": lambda _, x, *settings: _slice(x, *settings),
        "select": lambda _, x, axis, index: _select(x, axis, index),
        "unbind": lambda piece, x, axis: _select(with_axis(x), axis, piece.position),
        "split split_with_sizes unsafe_split unsafe_split_with_sizes": _split,
        "diagonal": lambda _, x, *settings: _diagonal(x, *settings),
        "unfold": _unfold,
    },
    partwise=True,
) | table(
    Kind.MOVE,
    {
        "slice_scatter": _scattering(_slice),
        "select_scatter": _scattering(_select),
        "diagonal_scatter": _scattering(_diagonal),
        "slice_backward": _backward(_slice),
        "select_backward": _backward(_select),
        "diagonal_backward": _backward(_diagonal),
        "diag_embed": _diagonal_embed,
        "diagonal_copy": lambda _, x, *settings: _diagonal(x, *settings),
    },
    partwise=True,
)
