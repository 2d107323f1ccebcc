"""Bounded loops that each element runs for itself: a Monte Carlo path, a search, a rejection."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from effects.graph import primitives as p
from effects.graph.shaping import broadcast
from effects.graph.types import DType, broadcast_shapes
from effects.graph.value import Value, apply, constant


def loop(
    limit: int,
    initial: Sequence[Value],
    body: Callable[..., Sequence[Value]],
    *,
    condition: Callable[..., Value] | None = None,
) -> list[Value]:
    """Apply `body(step, *carried)` up to `limit` times, while `condition(step, *carried)` holds.

    The initial values are broadcast together, and must span the loop's whole shape. What depends on
    `step` or on a carried value may only be used pointwise, as an index of `gather`, or in an
    inner loop of the same shape. That rule is what keeps a path in registers.
    """
    shape = broadcast_shapes(*(value.shape for value in initial))
    starts = [broadcast(value, shape) for value in initial]
    if limit == 0:
        return starts
    step = apply(p.Counter(limit))
    carried = [apply(p.Carried(slot), step, start) for slot, start in enumerate(starts)]
    going = constant(True, DType.BOOL) if condition is None else condition(step, *carried)
    following = body(step, *carried)
    return [apply(p.Loop(slot), step, going, *carried, *following) for slot in range(len(carried))]
