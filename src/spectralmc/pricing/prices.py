"""Prices from a trained pricer: a weighted sum of Black's formulas, in binary64."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from effects.arrays import Array
from effects.capture import Capture, CaptureError
from effects.compute import Fetch, Infer, Place
from effects.graph import DType, Graph, Value, ops
from effects.numerics.functions import exp, log, normal_cdf
from effects.program import Steps, program, require
from spectralmc.pricing import box
from spectralmc.pricing.contracts import (
    Columns,
    Contracts,
    from_columns,
    number_columns,
)
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.pricer import Pricer, blank_network
from spectralmc.pricing.settings import Settings
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

BATCH_ROWS = (256, 8192)
"""Rows are padded to one of these, so that any number of them needs two compiled graphs."""


@program
def price(pricer: Pricer, contracts: Columns) -> Steps[Column, ModelError]:
    """The price of each contract. The columns are those of a contracts file."""
    checked = yield from require(from_columns(pricer.settings, contracts))
    return (yield from prices_of(pricer, checked))


@program
def prices_of(pricer: Pricer, contracts: Contracts) -> Steps[Column, ModelError]:
    count = len(contracts)
    rows = min((size for size in BATCH_ROWS if count <= 8 * size), default=BATCH_ROWS[-1])
    graph = yield from _price_graph(pricer.settings, rows)
    weights = yield from Place({f"parameter/{n}": array for n, array in pricer.weights.items()})
    prices = np.empty(count, np.float64)
    for start in range(0, count, rows):
        wanted = slice(start, start + rows)
        # `resize` fills a short batch with copies of its own rows, which are valid contracts.
        batch = yield from Place(
            {n: Array.of(np.resize(c[wanted], (rows, 1))) for n, c in contracts.columns.items()}
        )
        fetched = yield from Fetch((yield from Infer(graph, (weights, batch))))
        prices[wanted] = fetched["price"].data[: count - start]
    return prices


@program
def _price_graph(settings: Settings, rows: int) -> Steps[Graph, CaptureError]:
    model, names = MODELS[settings.model], ("sign", *number_columns(settings))
    columns = {name: ops.placeholder(name, DType.F64, (rows, 1)) for name in names}
    point = {name: columns[name].astype(DType.F32) for name in settings.box}
    features = box.features(model, settings.box, point)
    deviation = ops.sqrt(model.total_variance(columns))
    network = yield from require(blank_network(settings))
    captured = yield from Capture(network, (features.type, deviation.type))
    mixture = captured.graph.apply({"argument/0": features, "argument/1": deviation})
    weights, means, scales = (mixture[f"result/{position}"] for position in range(3))
    values = _black(columns, deviation * ops.fma(deviation, -0.5, means), deviation * scales)
    return Graph.of({"price": ops.reduce_sum(weights * values, -1)})


def _black(contract: Mapping[str, Value], mean: Value, deviation: Value) -> Value:
    """The price if log(S / F) is normal with this mean and standard deviation."""
    sign, expiry = contract["sign"], contract["expiry"]
    asset = contract["spot"] * exp(-contract["dividend"] * expiry)
    cash = contract["strike"] * exp(-contract["rate"] * expiry)
    d2 = (log(asset / cash) + mean) / deviation
    received = asset * exp(ops.fma(0.5 * deviation, deviation, mean))
    value = sign * (received * normal_cdf(sign * (d2 + deviation)) - cash * normal_cdf(sign * d2))
    return ops.maximum(value, 0.0)
