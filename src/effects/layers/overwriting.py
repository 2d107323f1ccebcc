"""Writing through a view, as a selection: each element asks whether the view covers it."""

from __future__ import annotations

from collections.abc import Callable

from effects.graph import DType, GraphError, Value, ops
from effects.graph.primitives import View
from effects.graph.types import row_major_strides


def overwrite(base: Value, view: Callable[[Value], Value], new: Value) -> Value:
    """`base`, with `new` in the places that `view`, a chain of graph views, reads."""
    probe = ops.placeholder("probe", base.dtype, base.shape)
    chain = []
    link = view(probe)
    new = ops.broadcast(new, link.shape)
    while link is not probe:
        chain.append(link)
        (link,) = link.operands
    olds = [base]
    for link in reversed(chain[1:]):
        olds.append(ops.view(olds[-1], *_geometry(link)))
    for link, old in zip(chain, reversed(olds), strict=False):
        new = _placed(old, link, new)
    return new


def _geometry(link: Value) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    assert isinstance(link.primitive, View)
    return link.primitive.shape, link.primitive.strides, link.primitive.offset


def _placed(old: Value, link: Value, new: Value) -> Value:
    if new.type.count == 0:
        return old
    shape, strides, offset = _geometry(link)
    # Only a fill can be written through a broadcast axis, so its first element serves for all.
    axes = [axis for axis, stride in enumerate(strides) if stride]
    axes.sort(key=lambda axis: -strides[axis])
    extents, steps = [shape[axis] for axis in axes], [strides[axis] for axis in axes]
    own = row_major_strides(shape)
    new = ops.view(new, extents, [own[axis] for axis in axes])
    if tuple(steps) == row_major_strides(tuple(extents)) and new.type.count == old.type.count:
        return ops.reshape(new, old.shape)
    widths = _block(old, extents, steps, offset)
    if widths is not None:
        inner = [extent - sum(width) for extent, width in zip(old.shape, widths, strict=True)]
        return ops.pad(ops.reshape(new, inner), widths, old)
    return _scattered(old, new, steps, offset)


def _block(
    old: Value, extents: list[int], steps: list[int], offset: int
) -> list[tuple[int, int]] | None:
    """What lies before and after the view along each axis of `old`, if it is a plain slice."""
    spans = dict(zip(steps, extents, strict=True))
    widths = []
    for extent, stride in zip(old.shape, row_major_strides(old.shape), strict=True):
        start, offset = divmod(offset, stride)
        widths.append((start, extent - start - (spans.pop(stride, 1) if extent > 1 else 1)))
    fits = not spans and len(set(steps)) == len(steps) and all(after >= 0 for _, after in widths)
    return widths if fits else None


def _scattered(old: Value, new: Value, steps: list[int], offset: int) -> Value:
    reach = 0
    for extent, step in zip(reversed(new.shape), reversed(steps), strict=True):
        if step <= reach:
            raise GraphError("cannot write through a view whose elements overlap or interleave")
        reach += (extent - 1) * step
    rest = ops.iota(old.type.count) - offset
    inside = rest >= 0
    indices = []
    for extent, step in zip(new.shape, steps, strict=True):
        indices.append(rest / step)
        inside = inside & (indices[-1] < extent)
        rest = ops.remainder(rest, step)
    inside = inside & ~rest.astype(DType.BOOL)
    flat = ops.select(inside, ops.gather(new, *indices), ops.reshape(old, (-1,)))
    return ops.reshape(flat, old.shape)
