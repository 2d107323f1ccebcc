"""What a contract's spot and rates mean to a model. The columns are graph values."""

from __future__ import annotations

from collections.abc import Mapping

from effects.graph import Value, ops
from effects.numerics.functions import exp
from spectralmc.pricing.models.average import Averaged
from spectralmc.pricing.models.interface import Model, Point
from spectralmc.pricing.settings.box import axes


def point_of(model: Model, columns: Mapping[str, Value]) -> Point:
    """The contract's place in the box, whose `carry` is no column."""
    if isinstance(model, Averaged):
        columns = {**columns, "carry": columns["rate"] - columns["dividend"]}
    return {axis.name: columns[axis.name] for axis in axes(model)}


def discounted_forward(model: Model, columns: Mapping[str, Value]) -> Value:
    """Today's value of receiving, at expiry, what the option is struck against."""
    if isinstance(model, Averaged):
        expected = model.expected(point_of(model, columns))
        return columns["spot"] * expected * exp(-columns["rate"] * columns["expiry"])
    return columns["spot"] * exp(-columns["dividend"] * columns["expiry"])


def discount_factor(columns: Mapping[str, Value]) -> Value:
    return exp(-columns["rate"] * columns["expiry"])


def asset_and_cash(model: Model, columns: Mapping[str, Value]) -> tuple[Value, Value]:
    """The discounted forward and strike."""
    return discounted_forward(model, columns), columns["strike"] * discount_factor(columns)


def intrinsic_value(model: Model, columns: Mapping[str, Value]) -> Value:
    """The price of a contract whose underlying is sure to end at its forward."""
    asset, cash = asset_and_cash(model, columns)
    gain = columns["sign"] * (asset - cash)
    paid = ops.select(columns["digital"] > 0, discount_factor(columns), gain)
    return ops.select(gain > 0, paid, 0.0)
