"""Places in a box, and options on a spot of 1 at several strikes for each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

import numpy as np
from attrs import frozen

from effects.compute import Initialise
from effects.graph import DType, Graph, Value, ops
from effects.numerics.functions import exp
from effects.numerics.philox import Key, open_unit, random_bits
from effects.program import Steps, program, require
from spectralmc.pricing.inputs.contracts import Contracts, from_columns
from spectralmc.pricing.inputs.market import discounted_forward
from spectralmc.pricing.inputs.row_evaluation import column_of, formulas_over
from spectralmc.pricing.settings import box
from spectralmc.pricing.settings.run import Settings, model_of
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

_SEED = 2008
_STRIDE = 0x9E3779B97F4A7C15
"""Odd, so that its multiples reach every corner once, and irregular enough to mix the axes."""


@final
@frozen(eq=False)
class Smiles:
    """Options out of the money. The arrays are [points, strikes], in the order of `contracts`."""

    contracts: Contracts
    columns: Mapping[str, Column]
    """The box's axes, `deviation`, `moneyness`, `strike`, `rate`, `dividend` and `forward`."""


@program
def random_places(settings: Settings, count: int) -> Steps[Column, ModelError]:
    """[count, axes] shares of each axis's range. Training draws from another sequence."""
    shares = open_unit(random_bits(Key.of(_SEED), (count, len(settings.box))), DType.F32)
    return (yield from Initialise(Graph.of({"shares": shares})))["shares"].data.astype(np.float64)


def free_axes(settings: Settings) -> list[str]:
    names = (axis.name for axis in box.axes(model_of(settings)))
    return [name for name in names if settings.box[name][0] < settings.box[name][1]]


def corner_places(settings: Settings, most: int) -> Column:
    """All the corners, or `most` of them."""
    free, names = free_axes(settings), [axis.name for axis in box.axes(model_of(settings))]
    corners = [number * _STRIDE for number in range(min(most, 1 << len(free)))]
    bits = [[corner >> free.index(n) & 1 if n in free else 0 for n in names] for corner in corners]
    return np.array(bits, np.float64)


def central_places(settings: Settings, expiry_shares: Column) -> Column:
    places = np.full((len(expiry_shares), len(settings.box)), 0.5)
    places[:, -1] = expiry_shares
    return places


@program
def smiles_at(settings: Settings, places: Column, scores: Column) -> Steps[Smiles, ModelError]:
    """`scores` are the values of log(strike / forward), in deviations of the return."""
    given = {"place": np.repeat(places, len(scores), 0), "score": np.tile(scores, len(places))}
    found = yield from formulas_over(_options(settings), given)
    kinds = np.where(given["score"] < 0, "put", "call")
    terms = {"type": kinds, "spot": 1.0, "payoff": settings.payoff, "fixings": settings.fixings}
    contracts = yield from require(from_columns(settings, {**found, **terms}))
    return Smiles(contracts, {name: x.reshape(len(places), -1) for name, x in found.items()})


def _options(settings: Settings) -> dict[str, Value]:
    model, places, score = (
        model_of(settings),
        column_of("place", len(settings.box)),
        column_of("score"),
    )
    # `point_at` stretches its shares beyond the faces. Its clipping makes the corners exact.
    unstretched = (places + box.OVERSHOOT) / (1 + 2 * box.OVERSHOOT)
    uniforms = ops.select(ops.equal(places, ops.floor(places)), places, unstretched)
    drawn = box.point_at(model, settings.box, uniforms.astype(DType.F32), box.OVERSHOOT)
    point = {n: ops.clamp(x.astype(DType.F64), *settings.box[n]) for n, x in drawn.items()}
    rate = 0.5 * point.get("carry", ops.full(score.shape, 0.0, DType.F64))
    row = {**point, "rate": rate, "dividend": -rate}
    asset = discounted_forward(model, {**row, "spot": ops.constant(1.0, DType.F64)})
    forward, deviation = asset * exp(rate * row["expiry"]), ops.sqrt(model.total_variance(point))
    moneyness = deviation * score
    derived = {"deviation": deviation, "moneyness": moneyness, "forward": forward}
    return row | derived | {"strike": forward * exp(moneyness)}
