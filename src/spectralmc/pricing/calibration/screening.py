"""Each quote's forward and implied volatility, and the reason if it is unfit to be fitted."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import ops
from effects.numerics.functions import exp
from effects.program import Steps, program
from spectralmc.pricing.calibration.chain import RATES, Chain
from spectralmc.pricing.calibration.parity import forward_and_discount
from spectralmc.pricing.inputs.contracts import ROUNDING
from spectralmc.pricing.inputs.row_evaluation import column_of, formulas_over
from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.valuation.black import black_vega, implied_deviation, time_value
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

LEAST_VALUE = 1e-4
"""Of the discounted forward. A pricer's own error would swamp a smaller time value."""


class Reason(StrEnum):
    """In the order in which they are tried."""

    NO_BID = "no bid"
    NO_ASK = "no ask"
    CROSSED = "crossed"
    REPEATED = "repeated"
    OUTSIDE = "expiry outside the box"
    NO_FORWARD = "no forward by parity"
    IN_THE_MONEY = "in the money"
    NO_VOLATILITY = "beyond the no-arbitrage bounds"
    CHEAP = "time value under 1 bp"


@final
@frozen(eq=False)
class Screened:
    columns: Mapping[str, Column]
    """The chain's, with `mid`, `forward`, `discount`, `asset`, `cash`, `implied_vol` and `vega`."""
    dropped: NDArray[np.str_]
    """The reason, or nothing."""
    kept: NDArray[np.intp]
    """By series, strike and type, so that the order of the rows plays no part in a sum."""


@program
def screened(chain: Chain, expiries: tuple[float, float]) -> Steps[Screened, ModelError]:
    columns = dict(chain.columns)
    sign, strike, bid, ask = (columns[name] for name in ("sign", "strike", "bid", "ask"))
    faults = {Reason.NO_BID: ~(bid > 0), Reason.NO_ASK: np.isnan(ask), Reason.CROSSED: bid > ask}
    unsound = np.logical_or.reduce(list(faults.values()))
    # Of one option's quotes, the narrowest comes first and is kept.
    order = np.lexsort((bid, ask - bid, unsound, sign, strike, chain.series))
    same_strike = _as_before(order, chain.series, strike)
    faults[Reason.REPEATED] = same_strike & _as_before(order, sign)
    has_twin = _in_runs_with(order, same_strike, same_strike & ~faults[Reason.REPEATED])
    expiry, (low, high) = columns["expiry"], expiries
    faults[Reason.OUTSIDE] = (expiry < low * (1 - ROUNDING)) | (expiry > high * (1 + ROUNDING))

    columns["mid"] = 0.5 * (bid + ask)
    if "rate" in columns:
        columns |= yield from _forwards_of_rates(columns)
    elif "forward" not in columns:
        sound = ~(unsound | faults[Reason.REPEATED])
        columns |= _forwards_by_parity(chain.series, columns, order[sound[order]])
    forward, discount = columns["forward"], columns["discount"]
    columns |= {"asset": discount * forward, "cash": discount * strike}
    columns |= yield from volatilities(columns, columns["mid"])
    faults[Reason.NO_FORWARD] = np.isnan(forward)
    faults[Reason.IN_THE_MONEY] = has_twin & ((strike < forward) == (sign > 0))
    faults[Reason.NO_VOLATILITY] = np.isnan(columns["implied_vol"])
    faults[Reason.CHEAP] = columns.pop("time_value") < LEAST_VALUE * columns["asset"]
    dropped = np.select([faults[each] for each in Reason], [each.value for each in Reason], "")
    return Screened(columns, dropped, order[dropped[order] == ""])


@program
def volatilities(
    columns: Mapping[str, Column], prices: Column
) -> Steps[dict[str, Column], ModelError]:
    """The `implied_vol`, `vega` and `time_value` of the prices."""
    sign, asset, cash, expiry, price = map(column_of, ("sign", "asset", "cash", "expiry", "price"))
    value = time_value(price, sign, asset, cash)
    deviation = implied_deviation(value, asset, cash)
    outputs = {
        "implied_vol": deviation / ops.sqrt(expiry),
        "vega": black_vega(asset, cash, deviation, expiry),
        "time_value": value,
    }
    return (yield from formulas_over(outputs, {**columns, "price": prices}))


@program
def _forwards_of_rates(columns: Mapping[str, Column]) -> Steps[dict[str, Column], ModelError]:
    spot, rate, dividend, expiry = map(column_of, (*RATES, "expiry"))
    outputs = {"forward": spot * exp((rate - dividend) * expiry), "discount": exp(-rate * expiry)}
    return (yield from formulas_over(outputs, columns))


def _forwards_by_parity(
    series: NDArray[np.intp], columns: Mapping[str, Column], sound: NDArray[np.intp]
) -> dict[str, Column]:
    """Among the ordered `sound` quotes, a put comes just before the call of its strike."""
    strike, mid, spread = columns["strike"], columns["mid"], columns["ask"] - columns["bid"]
    paired = np.flatnonzero(_as_before(sound, series, strike)[sound])
    found = np.full((series.max(initial=0) + 1, 2), np.nan)
    for number in np.unique(series[sound[paired]]):
        own = paired[series[sound[paired]] == number]
        calls, puts = sound[own], sound[own - 1]
        line = forward_and_discount(
            strike[calls], mid[calls] - mid[puts], spread[calls] + spread[puts]
        )
        found[number] = line or np.nan
    return {"forward": found[series, 0], "discount": found[series, 1]}


def _as_before(order: NDArray[np.intp], *keys: NDArray[np.generic]) -> Mask:
    """Whether each row has the keys of the row that precedes it in `order`."""
    same = np.zeros(len(keys[0]), np.bool_)
    same[order[1:]] = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
    return same


def _in_runs_with(order: NDArray[np.intp], continues: Mask, marked: Mask) -> Mask:
    """Whether each row's run in `order` has a marked row."""
    runs = np.empty_like(order)
    runs[order] = np.cumsum(~continues[order])
    return np.isin(runs, runs[marked])
