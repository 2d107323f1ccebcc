"""Forward-mode differentiation of graph values.

The elementary functions are made of bit tricks, which have no derivative. So each is recognised
whole, by its structure, and given the derivative of the function that it stands for.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from effects.graph import DType, GraphError, Value, ops
from effects.graph import primitives as p
from effects.graph.graph import depth_first, operands_first
from effects.graph.primitives import Pointwise
from effects.graph.value import apply
from effects.numerics import functions as f

_Function: TypeAlias = Callable[..., Value]
_Tangent: TypeAlias = Value | None
"""None is a zero that costs nothing."""

_ONE_OVER_ROOT_PI = 1 / math.sqrt(math.pi)


def normal_density(x: Value) -> Value:
    return f.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


_SLOPES: Mapping[_Function, Callable[..., Sequence[Value]]] = {
    f.exp: lambda y, x: [y],
    f.exp2: lambda y, x: [y * f.log(ops.constant(2, x.dtype))],
    f.expm1: lambda y, x: [f.exp(x)],
    f.log: lambda y, x: [1 / x],
    f.log1p: lambda y, x: [1 / (1 + x)],
    f.sigmoid: lambda y, x: [y * (1 - y)],
    f.softplus: lambda y, x: [f.sigmoid(x)],
    f.tanh: lambda y, x: [1 - y * y],
    f.sinh: lambda y, x: [f.cosh(x)],
    f.cosh: lambda y, x: [f.sinh(x)],
    f.sin: lambda y, x: [f.cos(x)],
    f.cos: lambda y, x: [-f.sin(x)],
    lambda x: f.sincos_pi(x)[0]: lambda y, x: [math.pi * f.sincos_pi(x)[1]],
    lambda x: f.sincos_pi(x)[1]: lambda y, x: [-math.pi * f.sincos_pi(x)[0]],
    f.normal_quantile: lambda y, x: [1 / normal_density(y)],
    f.erf: lambda y, x: [2 * _ONE_OVER_ROOT_PI * f.exp(-x * x)],
    f.erfc: lambda y, x: [-2 * _ONE_OVER_ROOT_PI * f.exp(-x * x)],
    f.normal_cdf: lambda y, x: [normal_density(x)],
    f.pow: lambda y, x, n: [n * f.pow(x, n - 1), y * f.log(x)],
}
"""The partial derivatives of each function, from its result and its arguments."""


def derivatives(outputs: Sequence[Value], direction: Mapping[Value, Value]) -> list[Value]:
    """How fast each output changes as each key of `direction` changes at the rate of its value.

    Raises `GraphError` if the way leads through a function that has no rule here.
    """
    moving = set(direction)
    for value in operands_first(outputs):
        if not moving.isdisjoint(value.operands):
            moving.add(value)
    calls: dict[Value, tuple[_Function, list[Value]]] = {}

    def sources(value: Value) -> Sequence[Value]:
        if value in direction:
            return ()
        if call := _recognised(value):
            calls[value] = call
        operands = call[1] if call else value.operands
        return [each for each in operands if each in moving and each.dtype.is_float]

    tangents: dict[Value, _Tangent] = {}
    for value in depth_first([each for each in outputs if each in moving], sources):
        tangent: _Tangent
        if value in direction:
            tangent = direction[value]
        elif value in calls:
            function, arguments = calls[value]
            slopes = _SLOPES[function](value, *arguments)
            tangent = _weighted(slopes, [tangents.get(each) for each in arguments])
        else:
            tangent = _tangent(value, [tangents.get(each) for each in value.operands])
        tangents[value] = None if tangent is None else ops.broadcast(tangent, value.shape)
    return [_or_zeros(tangents.get(each), each) for each in outputs]


def _tangent(value: Value, given: Sequence[_Tangent]) -> _Tangent:
    primitive, operands = value.primitive, value.operands
    if isinstance(primitive, p.Bitcast | p.Loop | p.Carried):
        raise GraphError("it uses a loop, or a function whose derivative is not known")
    if all(each is None for each in given):
        return None
    filled = list(map(_or_zeros, given, operands))
    match primitive:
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
        case p.Product():
            left, right = operands
            terms = [(given[0], right), (left, given[1])]
            return _sum(
                [apply(primitive, a, b) for a, b in terms if a is not None and b is not None]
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


def _recognised(value: Value) -> tuple[_Function, list[Value]] | None:
    """The function whose result `value` is, and its arguments."""
    for function in _SLOPES if value.dtype in (DType.F32, DType.F64) else ():
        pattern, holes = _pattern(function, value.dtype)
        if (found := _matched(pattern, value)) is not None:
            return function, [found[hole] for hole in holes]
    return None


@functools.cache
def _pattern(function: _Function, dtype: DType) -> tuple[Value, list[Value]]:
    holes = [ops.placeholder(name, dtype) for name in inspect.signature(function).parameters]
    return function(*holes), holes


def _matched(pattern: Value, value: Value) -> dict[Value, Value] | None:
    found: dict[Value, Value] = {}
    pending = [(pattern, value)]
    while pending:
        wanted, given = pending.pop()
        if wanted in found:
            if found[wanted] is not given:
                return None
            continue
        found[wanted] = given
        if not isinstance(wanted.primitive, p.Input):
            if wanted.primitive != given.primitive or len(wanted.operands) != len(given.operands):
                return None
            pending += zip(wanted.operands, given.operands, strict=True)
    return found
