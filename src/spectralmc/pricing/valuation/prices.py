"""Prices, implied volatilities and Greeks from a trained pricer, in binary64."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from returns.result import Failure, Success

from effects.compute import Place
from effects.derivatives import derivatives
from effects.errors import InvalidInput
from effects.graph import DType, Graph, Value, ops
from effects.program import Outcome, Steps, program, require
from spectralmc.hints import hint
from spectralmc.pricing.inputs.contracts import (
    Columns,
    Contracts,
    certain_rows,
    from_columns,
    number_columns,
)
from spectralmc.pricing.inputs.market import asset_and_cash, discount_factor
from spectralmc.pricing.inputs.row_evaluation import Pass, batch_rows, over_rows
from spectralmc.pricing.network.pricer import Pricer, as_inputs, warn_if_unfinished
from spectralmc.pricing.settings.run import Settings, model_of
from spectralmc.pricing.valuation.black import black, implied_deviation
from spectralmc.pricing.valuation.intrinsic import intrinsic_figures
from spectralmc.pricing.valuation.law import Network, network_for
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

GREEKS = ("delta", "gamma", "vega", "theta", "rho")
GREEK = "greek_"
"""Before the column of a Greek that has a parameter's name, as Heston's theta and rho have."""
VARIANCES = ("v0", "xi0")
"""Vega is by the root of these, or else by `sigma`."""


@program
def price(pricer: Pricer, contracts: Columns) -> Steps[Column, ModelError]:
    """The price of each contract. The columns are those of a contracts file."""
    checked = yield from require(from_columns(pricer.settings, contracts))
    yield from warn_if_unfinished(pricer)
    return (yield from figures_of(pricer, checked, ["price"]))["price"]


def chosen_figures(settings: Settings, asked: Sequence[str]) -> Outcome[list[str], InvalidInput]:
    """The columns: `price`, then those asked for. A group gives those of it that the run can."""
    moved = _moved_columns(settings)
    sensitivities = [name for name in moved if name not in GREEKS]
    groups = {"greeks": GREEKS, "sensitivities": sensitivities}
    known = ["price", "implied_vol", *GREEKS, *sensitivities, *groups]
    chosen = ["price"]
    for name in (str(each).removeprefix(GREEK) for each in asked):
        if name not in known:
            return Failure(InvalidInput("figures", f"{name!r} is unknown ({hint(name, known)})"))
        if reason := _obstacle(settings, name):
            return Failure(InvalidInput(name, reason))
        chosen += [each for each in groups.get(name, [name]) if not _obstacle(settings, each)]
    return Success([GREEK * (name in settings.box) + name for name in dict.fromkeys(chosen)])


@program
def figures_of(
    pricer: Pricer, contracts: Contracts, chosen: Sequence[str]
) -> Steps[dict[str, Column], ModelError]:
    """The columns that `chosen_figures` named."""
    model, names = model_of(pricer.settings), [name.removeprefix(GREEK) for name in chosen]
    certain = certain_rows(model, contracts.columns)
    if certain.any():
        known = yield from intrinsic_figures(model, contracts.rows(certain), names)
        learnt = yield from _by_network(pricer, contracts.rows(~certain), names)
        found = {name: np.empty(len(contracts)) for name in names}
        for name, column in found.items():
            column[certain], column[~certain] = known[name], learnt[name]
    else:
        found = yield from _by_network(pricer, contracts, names)
    return {name: found[name.removeprefix(GREEK)] for name in chosen}


@program
def _by_network(
    pricer: Pricer, contracts: Contracts, names: Sequence[str]
) -> Steps[dict[str, Column], ModelError]:
    rows, columns = batch_rows(len(contracts)), contracts.columns
    network = network_for(pricer.settings, list(columns), rows)
    value = _value(network)
    passes = [Pass(network.law_graph(), list(_readers(network, value, names)))]
    moved = {
        name: column for name, column in _moved_columns(pricer.settings).items() if name in names
    }
    directions = list(dict.fromkeys(moved.values()))
    if directions:
        of_law, of_value = yield from require(network.slope_graphs(value))
        passes += [Pass(of_law, [of_value], network.direction(column)) for column in directions]
    weights = yield from Place(as_inputs(pricer.weights))
    found, *slopes = yield from over_rows(passes, columns, rows, [weights])
    for name, column in moved.items():
        slope = slopes[directions.index(column)]["slope"]
        if name == "vega" and column in VARIANCES:
            slope = 2 * np.sqrt(columns[column]) * slope
        found[name] = -slope if name == "theta" else slope
    return found


def _value(network: Network) -> Value:
    row, law = network.row, network.law
    asset, cash = asset_and_cash(model_of(network.settings), row)
    vanilla, chance = black(row["sign"], asset, cash, law.means, law.deviations)
    return law.expected(ops.select(row["digital"] > 0, discount_factor(row) * chance, vanilla))


def _readers(network: Network, value: Value, names: Sequence[str]) -> Iterator[Graph]:
    """The figures that need no derivative of the law."""
    row, law = network.row, network.law
    yield Graph.of({"price": value})
    if "implied_vol" in names:
        # Whatever the row's type, the option out of the money keeps the most digits.
        asset, cash = asset_and_cash(model_of(network.settings), row)
        sign = ops.select(cash < asset, -1.0, ops.constant(1.0, DType.F64))
        time_value = law.expected(black(sign, asset, cash, law.means, law.deviations)[0])
        deviation = implied_deviation(time_value, asset, cash)
        yield Graph.of({"implied_vol": deviation / ops.sqrt(row["expiry"])})
    if "delta" in names or "gamma" in names:
        along_spot = {row["spot"]: ops.constant(1.0, DType.F64)}
        delta = derivatives([value], along_spot)
        yield Graph.of({"delta": delta[0], "gamma": derivatives(delta, along_spot)[0]})


def _moved_columns(settings: Settings) -> Mapping[str, str]:
    """For each figure that is a derivative through the network, the column that it is by."""
    parameters = [name for name in number_columns(settings) if name in settings.box]
    volatility = [name for name in (*VARIANCES, "sigma") if name in parameters]
    return {
        **({"vega": volatility[0]} if volatility else {}),
        "theta": "expiry",
        "rho": "rate",
        **{f"d_{name}": name for name in (*parameters, "dividend") if name != "expiry"},
    }


def _obstacle(settings: Settings, figure: str) -> str | None:
    column = _moved_columns(settings).get(figure)
    if figure == "vega" and column is None:
        return "the model has no parameter named v0, xi0 or sigma: ask for d_NAME"
    axis = "carry" if column in ("rate", "dividend") else column
    if axis in settings.box and len(set(settings.box[axis])) == 1:
        return f"the run's box fixes {axis}, so the network has not learnt its effect"
    return None
