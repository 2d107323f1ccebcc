"""The box of parameters that a pricer covers: drawing from it, and describing a point of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from effects.graph import DType, Value, ops
from effects.numerics.functions import exp, log
from spectralmc.pricing.models.interface import EXPIRY, Box, Model, Parameter, Point, Scale

OVERSHOOT = 0.08
"""Draws reach this far beyond each face and are clipped, so that faces and corners get data."""


def axes(model: Model) -> Sequence[Parameter]:
    return (*model.parameters, EXPIRY)


def point_at(model: Model, box: Box, uniforms: Value, overshoot: float) -> Point:
    """The points that [count, axes] uniforms stand for, each parameter as a [count, 1] column."""
    shares = ops.clamp(ops.fma(uniforms, 1 + 2 * overshoot, -overshoot), 0.0, 1.0)
    point = {}
    for position, axis in enumerate(axes(model)):
        low, high = _scaled_ends(axis, box)
        scaled = ops.fma(ops.narrow(shares, 1, position, 1), high - low, low)
        point[axis.name] = ops.clamp(_unscaled(axis.scale, scaled), *box[axis.name])
    return point


def features(model: Model, box: Box, point: Point) -> Value:
    """The network's [count, features] input: the place in the box, and the model's hints."""
    columns = []
    for axis in axes(model):
        low, high = _scaled_ends(axis, box)
        centred = 2.0 * _scaled(axis.scale, point[axis.name]) - (low + high)
        columns.append(ops.select(low < high, centred / (high - low), 0.0))
    return ops.concatenate([*columns, *model.features(point)], 1)


def feature_count(model: Model) -> int:
    point = {axis.name: ops.placeholder(axis.name, DType.F32) for axis in axes(model)}
    return len(point) + len(model.features(point))


def _scaled_ends(axis: Parameter, box: Box) -> list[Value]:
    return [_scaled(axis.scale, ops.constant(end, DType.F32)) for end in box[axis.name]]


def _scaled(scale: Scale, x: Value) -> Value:
    match scale:
        case Scale.LINEAR:
            return x
        case Scale.ROOT:
            return ops.sqrt(x)
        case Scale.LOG:
            return log(x)
        case _:
            assert_never(scale)


def _unscaled(scale: Scale, x: Value) -> Value:
    match scale:
        case Scale.LINEAR:
            return x
        case Scale.ROOT:
            return x * x
        case Scale.LOG:
            return exp(x)
        case _:
            assert_never(scale)
