"""Forward-mode differentiation of graph values, by a rule for each primitive and each function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from effects.graph import GraphError, Value, ops
from effects.graph import primitives as p
from effects.graph.contract import Named
from effects.graph.operations import Call, MatrixProduct
from effects.graph.primitives import Pointwise
from effects.graph.traversal import depth_first, operands_first
from effects.graph.value import apply
from effects.numerics.slopes import slopes

_Tangent: TypeAlias = Value | None
"""None is a zero that costs nothing."""


def derivatives(outputs: Sequence[Value], direction: Mapping[Value, Value]) -> list[Value]:
    """How fast each output changes as each key of `direction` changes at the rate of its value.

    Raises `GraphError` if the way leads through a loop or a bit cast.
    """
    moving = set(direction)
    for value in operands_first(outputs):
        if not moving.isdisjoint(value.operands):
            moving.add(value)

    def sources(value: Value) -> Sequence[Value]:
        operands = () if value in direction else value.operands
        return [each for each in operands if each in moving and each.dtype.is_float]

    tangents: dict[Value, _Tangent] = {}
    for value in depth_first([each for each in outputs if each in moving], sources):
        tangent: _Tangent
        if value in direction:
            tangent = direction[value]
        else:
            tangent = _tangent(value, [tangents.get(each) for each in value.operands])
        tangents[value] = None if tangent is None else ops.broadcast(tangent, value.shape)
    return [_or_zeros(tangents.get(each), each) for each in outputs]


def _tangent(value: Value, given: Sequence[_Tangent]) -> _Tangent:
    primitive, operands = value.primitive, value.operands
    if isinstance(primitive, p.Bitcast | p.Loop | p.Carried):
        raise GraphError("a loop or a bit cast has no derivative")
    if all(each is None for each in given):
        return None
    filled = list(map(_or_zeros, given, operands))
    match primitive:
        case Named(Call() as call, _, result):
            return _weighted(slopes(call, result, value, operands), given)
        case Pointwise():
            return _pointwise(primitive, value, given, filled)
        case (
            p.View()
            | p.Concatenate()
            | p.Convert()
            | p.Reduce(Pointwise.ADD)
            | p.Scan(Pointwise.ADD)
        ):
            return apply(primitive, *filled)
        case p.Gather():
            return apply(primitive, filled[0], *operands[1:])
        case p.Product() | Named(MatrixProduct()):
            left, right, *used_rows = operands
            terms = [(given[0], right), (left, given[1])]
            return _sum(
                [
                    apply(primitive, a, b, *used_rows)
                    for a, b in terms
                    if a is not None and b is not None
                ]
            )
        case p.Reduce(Pointwise.MAXIMUM | Pointwise.MINIMUM) if value.shape[-1] == 1:
            chosen = ops.equal(operands[0], value).astype(value.dtype)
            total, count = (
                ops.reduce_sum(x, -1, keepdims=True) for x in (chosen * filled[0], chosen)
            )
            return total / count
    raise GraphError(f"the derivative of {primitive} is not known")


def _pointwise(
    operation: Pointwise, value: Value, given: Sequence[_Tangent], filled: Sequence[Value]
) -> _Tangent:
    x = value.operands
    match operation:
        case Pointwise.ADD:
            return _sum(given)
        case Pointwise.SUBTRACT:
            return given[0] if given[1] is None else filled[0] - filled[1]
        case Pointwise.MULTIPLY | Pointwise.FMA:
            return _sum([_weighted([x[1], x[0]], given[:2]), *given[2:]])
        case Pointwise.DIVIDE:
            return (filled[0] if given[1] is None else ops.fma(-value, filled[1], filled[0])) / x[1]
        case Pointwise.SQRT:
            # The root of a zero that does not move does not move either.
            return ops.select(ops.equal(filled[0], 0), 0, filled[0] / (value + value))
        case Pointwise.NEGATE:
            return -filled[0]
        case Pointwise.ABS:
            return ops.select(x[0] < 0, -filled[0], filled[0])
        case Pointwise.MINIMUM | Pointwise.MAXIMUM:
            return ops.select(ops.equal(value, x[0]), *filled)
        case Pointwise.SELECT:
            return ops.select(x[0], *filled[1:])
        case Pointwise.FLOOR | Pointwise.ROUND:
            return None
    raise GraphError(f"the derivative of {operation.value} is not known")


def _weighted(slopes: Sequence[Value], tangents: Sequence[_Tangent]) -> _Tangent:
    return _sum([a * b for a, b in zip(slopes, tangents, strict=True) if b is not None])


def _sum(terms: Sequence[_Tangent]) -> _Tangent:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def _or_zeros(tangent: _Tangent, value: Value) -> Value:
    return ops.full(value.shape, 0, value.dtype) if tangent is None else tangent
