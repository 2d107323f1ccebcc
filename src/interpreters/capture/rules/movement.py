"""Copies, conversions, joins and padding: elements move, and none is computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from effects.graph import Value, ops
from interpreters.capture.rules.rule import Call, Kind, number, table, with_axis
from interpreters.capture.rules.views import swapped


def _concatenate(call: Call, pieces: Sequence[Value], axis: int) -> Value:
    return ops.concatenate([x.astype(call.stored) for x in pieces if x.type.count], axis)


def _flip(_: Call, x: Value, axes: Sequence[int]) -> Value:
    return functools.reduce(ops.flip, axes, with_axis(x))


def _roll(call: Call, x: Value, shifts: Sequence[int], axes: Sequence[int]) -> Value:
    if not axes or not x.shape:
        x, axes = ops.reshape(x, (-1,)), [0]
    for shift, axis in zip(shifts, axes, strict=True):
        extent = x.shape[axis]
        positions = ops.iota(extent, ops.index_type(2 * extent))
        x = ops.take(x, ops.remainder(positions + -shift % extent, extent), axis)
    return x


def _repeat(_: Call, x: Value, counts: Sequence[int]) -> Value:
    shape = (1,) * (len(counts) - len(x.shape)) + x.shape
    spaced = ops.reshape(x, [each for extent in shape for each in (1, extent)])
    return ops.broadcast(
        spaced, [each for pair in zip(counts, shape, strict=True) for each in pair]
    )


def padding_widths(x: Value, pads: Sequence[int]) -> list[tuple[int, int]]:
    """PyTorch lists them from the last axis backwards."""
    pairs = list(zip(pads[::2], pads[1::2], strict=True))
    return [(0, 0)] * (len(x.shape) - len(pairs)) + pairs[::-1]


def _triangle(keeps: Callable[[Value, int], Value]) -> Callable[..., Value]:
    def rule(_: Call, x: Value, diagonal: int) -> Value:
        dtype = ops.index_type(max(x.shape[-2:]))
        above = ops.coordinate(x.shape, -1, dtype) - ops.coordinate(x.shape, -2, dtype)
        return ops.select(keeps(above, max(-x.shape[-2], min(diagonal, x.shape[-1]))), x, 0)

    return rule


def _rot90(_: Call, x: Value, turns: int, axes: Sequence[int]) -> Value:
    first, second = axes
    for _turn in range(turns % 4):
        x = swapped(ops.flip(x, second), first, second)
    return x


def _block_diagonal(call: Call, blocks: Sequence[Value]) -> Value:
    rows, before = [], 0
    for block in blocks:
        block = ops.reshape(block.astype(call.stored), (1, 1, *block.shape)[-2:])
        rows.append(ops.pad(block, [(0, 0), (before, call.shape[1] - before - block.shape[1])]))
        before += block.shape[1]
    return ops.concatenate(rows, 0)


def _resize(call: Call, x: Value, *_: object) -> Value:
    (result,) = call.results
    assert result is not None
    return ops.pad(ops.reshape(x, (-1,)), [(0, result.count - x.type.count)])


def _shuffle(x: Value, groups: Sequence[int], order: Sequence[int]) -> Value:
    return ops.transpose(ops.reshape(x, (-1, *groups)), (0, *order))


def _pixel_shuffle(_: Call, x: Value, factor: int) -> Value:
    return _shuffle(x, (factor, factor, *x.shape[-2:]), (3, 1, 4, 2))


def _pixel_unshuffle(call: Call, x: Value, factor: int) -> Value:
    return _shuffle(x, (call.shape[-2], factor, call.shape[-1], factor), (2, 4, 1, 3))


def _channel_shuffle(_: Call, x: Value, groups: int) -> Value:
    return _shuffle(
        x, (groups, x.shape[1] // groups, x.type.count // x.shape[0] // x.shape[1]), (2, 1, 3)
    )


RULES = table(
    Kind.MOVE,
    {
        "clone _to_copy lift_fresh_copy alias_copy": lambda _, x, **options: x,
        "copy": lambda _, old, new, non_blocking: new,
        "resize resize_as": _resize,
        "cat": _concatenate,
        "stack": lambda call, xs, axis: ops.stack([x.astype(call.stored) for x in xs], axis),
        "flip": _flip,
        "roll": _roll,
        "rot90": _rot90,
        "block_diag": _block_diagonal,
        "repeat": _repeat,
        "constant_pad_nd": lambda _, x, pads, fill: ops.pad(
            x, padding_widths(x, pads), number(fill, x.dtype)
        ),
        "masked_fill": lambda _, x, mask, fill: ops.select(mask, number(fill, x.dtype), x),
        "tril": _triangle(Value.__le__),
        "triu": _triangle(Value.__ge__),
        "pixel_shuffle": _pixel_shuffle,
        "pixel_unshuffle": _pixel_unshuffle,
        "channel_shuffle": _channel_shuffle,
    },
    partwise=True,
)
