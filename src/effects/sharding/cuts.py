"""Where in a tensor the shards lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from attrs import frozen

from effects.graph import Shape, Value
from effects.graph import primitives as p
from effects.graph.types import row_major_strides
from effects.graph.value import constant_number


@final
@frozen
class Cut:
    """Position `i` along `axis` belongs to shard `i // run % shards`."""

    axis: int
    """Negative, so that it holds for whatever broadcasts with the tensor."""
    run: int

    def stride(self, shape: Shape) -> int:
        """From an element to its like in the next shard."""
        return self.run * row_major_strides(shape)[self.axis]


def cut_of_stride(shape: Shape, strides: Sequence[int], stride: int, shards: int) -> Cut | None:
    """The cut whose shards are `stride` apart, if one axis holds them all."""
    for axis in range(-len(shape), 0):
        run, rest = divmod(stride, strides[axis]) if strides[axis] > 0 else (0, 0)
        if run and not rest and shape[axis] and shape[axis] % (run * shards) == 0:
            return Cut(axis, run)
    return None


def counted_axis(index: Value, extent: int) -> int | None:
    """The axis along which `index` plainly counts from 0 up to `extent`, if that is all it does."""
    match index.primitive:
        case p.Iota(count=count) if count == extent:
            return -1
        case p.Convert(dtype=dtype) if dtype.is_integer and dtype.bits >= 32:
            return counted_axis(index.operands[0], extent)
        case p.Pointwise.ADD | p.Pointwise.SUBTRACT if constant_number(index.operands[1]) == 0:
            return counted_axis(index.operands[0], extent)
        case p.View(shape=shape, strides=strides, offset=0):
            source = index.operands[0]
            moving = [axis for axis in range(-len(shape), 0) if strides[axis]]
            inner = counted_axis(source, extent) if len(moving) == 1 else None
            if inner is not None and shape[moving[0]] == extent:
                in_step = strides[moving[0]] == row_major_strides(source.shape)[inner]
                return moving[0] if in_step else None
    return None
