"""The graph that resamples streams and joins them.

Its inputs are `times` `[episodes, rows]` and `lengths` `[episodes]`, and for stream N:
`N/times` `[samples]`, `N/values` `[samples, columns]`, `N/bounds` `[episodes + 1]`, `N/tolerance`
and `N/max_gap`. Lengths and limits are data, so that one graph serves many batches.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import final

from attrs import frozen

from effects.graph import DType, Graph, Shape, TensorType, Value, ops
from effects.graph.types import working_type
from effects.layers.searching import search_between
from effects.numerics import functions
from spectralmc.streams.stream import INTERPOLATING, Edge, Method

QUATERNION = 4
_STRAIGHT = 1e-9
"""Below this many half turns, an arc and its chord agree to the last bit of binary64."""


@final
@frozen
class Form:
    """What the graph has to know about a stream."""

    values: TensorType
    method: Method
    edge: Edge


@final
@frozen(eq=False)
class _Neighbours:
    """For each row: the result lies `weight` of the way from sample `left` to sample `right`."""

    left: Value
    right: Value
    weight: Value
    valid: Value

    @property
    def copied(self) -> Value:
        return ops.equal(self.left, self.right)


def result_type(given: Sequence[DType]) -> DType:
    """The narrowest that holds them all."""
    if len(set(given)) == 1:
        return given[0]
    return DType.F64 if DType.F64 in given else DType.F32


@functools.lru_cache(maxsize=64)
def resampling(forms: tuple[Form, ...], shape: Shape, names: tuple[str, str]) -> Graph:
    """`names` are for the values `[*shape, columns]` and the mask `[*shape, streams]`."""
    rows = (math.prod(shape[:-1]), shape[-1])
    times = ops.placeholder("times", DType.I64, rows)
    lengths = ops.placeholder("lengths", DType.I32, rows[:1])
    wanted = ops.coordinate(rows, 1) < ops.unsqueeze(lengths, 1)
    dtype = result_type([form.values.dtype for form in forms])
    pieces, masks = [], []
    for number, form in enumerate(forms):
        near = _neighbours(f"{number}/", form, times, wanted, working_type(dtype))
        samples = ops.placeholder(f"{number}/values", form.values.dtype, form.values.shape)
        values, valid = ops.take(samples, near.left).astype(dtype), near.valid
        if form.method in INTERPOLATING:
            if form.method == "linear":
                between = _linear(samples, near)
            else:
                between, are_rotations = _slerp(samples, near)
                valid &= are_rotations
            values = ops.select(ops.unsqueeze(near.copied, 2), values, between.astype(dtype))
        masks.append(ops.unsqueeze(valid, 2))
        pieces.append(ops.select(masks[-1], values, ops.from_bits(0, dtype)))
    joined = (ops.reshape(ops.concatenate(each, 2), (*shape, -1)) for each in (pieces, masks))
    return Graph.of(dict(zip(names, joined, strict=True)))


def _neighbours(prefix: str, form: Form, times: Value, wanted: Value, real: DType) -> _Neighbours:
    episodes = times.shape[0]
    stamps = ops.placeholder(f"{prefix}times", DType.I64, form.values.shape[:1])
    bounds = ops.placeholder(f"{prefix}bounds", DType.I32, (episodes + 1,))
    first, end = (ops.unsqueeze(ops.narrow(bounds, 0, at, episodes), 1) for at in (0, 1))
    last = end - 1

    def since(sample: Value) -> Value:
        return times - ops.gather(stamps, sample)

    following = search_between(stamps, times, first, end)
    left = ops.maximum(following - 1, first)
    exact = ops.equal(since(left), 0)
    right = ops.select(exact, left, ops.minimum(following, last))
    early, late = ops.equal(following, first), ops.equal(following, end) & ~exact
    if form.edge == "extrapolate":
        inner = ops.select(early, ops.minimum(first + 1, last), ops.maximum(last - 1, first))
        sloped = ops.not_equal(since(inner), since(left))
        left = ops.select(late & sloped, inner, left)
        right = ops.select(early & sloped, inner, right)
    elapsed, remaining = since(left), -since(right)
    gap = elapsed + remaining
    weight = (elapsed.astype(DType.F64) / gap.astype(DType.F64)).astype(real)
    closest = ops.select(abs(elapsed) <= abs(remaining), left, right)
    used = {"previous": left, "next": right}.get(form.method, closest)
    valid = (
        wanted
        & (first < end)
        & (abs(since(used)) <= ops.placeholder(f"{prefix}tolerance", DType.I64))
        & (gap <= ops.placeholder(f"{prefix}max_gap", DType.I64))
    )
    if form.edge == "invalid":
        valid &= ~(early | late)
    if form.method not in INTERPOLATING:
        left = right = used
    return _Neighbours(left, right, weight, valid)


def _linear(samples: Value, near: _Neighbours) -> Value:
    start, end = (ops.take(samples, at).astype(near.weight.dtype) for at in (near.left, near.right))
    return ops.fma(ops.unsqueeze(near.weight, 2), end - start, start)


def _slerp(samples: Value, near: _Neighbours) -> tuple[Value, Value]:
    """The unit quaternions along the shorter arc, and whether both ends are rotations at all."""

    def unit(at: Value) -> tuple[list[Value], Value]:
        columns = (ops.constant(column, DType.I32) for column in range(QUATERNION))
        parts = [ops.gather(samples, at, each).astype(near.weight.dtype) for each in columns]
        length = _length(parts)
        return [part / length for part in parts], (length > 0) & ops.is_finite(length)

    (start, starts_well), (end, ends_well) = unit(near.left), unit(near.right)
    opposed = _dot(start, end) < 0
    end = [ops.select(opposed, -part, part) for part in end]
    # Unlike the arc cosine of the dot product, this keeps its precision for small angles.
    apart = _length([b - a for a, b in zip(start, end, strict=True)])
    together = _length([b + a for a, b in zip(start, end, strict=True)])
    half_turns = functions.atan(apart / together) * (2 / math.pi)

    def share(part: Value) -> Value:
        sines = [functions.sincos_pi(angle)[0] for angle in (part * half_turns, half_turns)]
        return ops.select(half_turns < _STRAIGHT, part, sines[0] / sines[1])

    shares = [share(1 - near.weight), share(near.weight)]
    parts = [_dot(shares, pair) for pair in zip(start, end, strict=True)]
    return ops.stack(parts, 2), starts_well & ends_well


def _dot(left: Sequence[Value], right: Sequence[Value]) -> Value:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = ops.fma(a, b, total)
    return total


def _length(parts: Sequence[Value]) -> Value:
    return ops.sqrt(_dot(parts, parts))
