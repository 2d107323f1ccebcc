"""The figures of contracts that leave nothing to chance, such as those that expire now."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from effects.derivatives import derivatives
from effects.graph import DType, Value, ops
from effects.program import Steps, program
from spectralmc.pricing.inputs.contracts import Contracts
from spectralmc.pricing.inputs.market import asset_and_cash, intrinsic_value
from spectralmc.pricing.inputs.row_evaluation import column_of, formulas_over
from spectralmc.pricing.models.interface import Model
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError


@program
def intrinsic_figures(
    model: Model, contracts: Contracts, names: Sequence[str]
) -> Steps[dict[str, Column], ModelError]:
    """NaN stands for a figure that does not exist, or that the intrinsic value does not decide."""
    row = {name: column_of(name) for name in contracts.columns}
    value = intrinsic_value(model, row)

    def slope(of: Value, column: str) -> Value:
        return derivatives([of], {row[column]: ops.constant(1.0, DType.F64)})[0]

    zero, delta, theta = 0.0 * row["spot"], slope(value, "spot"), -slope(value, "expiry")
    if "jump_rate" in row:  # a jump can cross the strike in the first instant
        theta = ops.select(
            row["expiry"] > 0, theta, ops.select(row["jump_rate"] > 0, math.nan, theta)
        )
    slopes = {"delta": delta, "gamma": zero, "vega": zero, "d_sigma": zero, "theta": theta}
    slopes |= {"rho": slope(value, "rate"), "d_dividend": slope(value, "dividend")}
    by_parameter = ops.select(row["expiry"] > 0, math.nan, zero)
    at_strike = ops.equal(*asset_and_cash(model, row))
    outputs = {
        name: ops.select(at_strike, math.nan, slopes.get(name, by_parameter))
        for name in names
        if name not in ("price", "implied_vol")
    }
    found = yield from formulas_over({"price": value, **outputs}, contracts.columns)
    return {"implied_vol": np.full(len(contracts), np.nan), **found}
