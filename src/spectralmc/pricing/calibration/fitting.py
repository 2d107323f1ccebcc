"""The point of a pricer's box whose prices come nearest to a chain's."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, final

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from effects.arrays import Array, digest
from effects.errors import InvalidInput
from effects.process import Warn
from effects.program import Steps, fail, program, require
from spectralmc.pricing.calibration.chain import Chain, chain_of_columns
from spectralmc.pricing.calibration.least_squares import (
    Linearisation,
    Vector,
    lowest_minimum,
)
from spectralmc.pricing.calibration.screening import Reason, Screened, screened, volatilities
from spectralmc.pricing.calibration.surface import surface_of
from spectralmc.pricing.inputs.cells import Columns
from spectralmc.pricing.network.pricer import Pricer, warn_if_unfinished
from spectralmc.pricing.settings.run import model_of
from spectralmc.pricing.valuation.sums import median, root_mean_square
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

VOLATILITY_TOLERANCE = 0.005
PRICE_TOLERANCE = 0.5e-4
"""Of the discounted forward."""
EDGE = 0.001
"""A parameter within this share of its range from a face is at the edge."""


@final
@frozen(eq=False)
class Calibration:
    parameters: Mapping[str, float]
    at_edge: tuple[str, ...]
    """The parameters that the box holds back."""
    converged: bool
    quotes: Mapping[str, NDArray[Any]] = field(repr=False)
    """Columns with a row for each quote, in the given order. `dropped` is a reason, or empty."""
    pricer: Pricer = field(repr=False)

    @property
    def dropped(self) -> dict[str, int]:
        """How many quotes were left out for each reason."""
        counts = Counter(self.quotes["dropped"].tolist())
        return {reason.value: counts[reason] for reason in Reason if counts[reason]}

    @property
    def volatility_rmse(self) -> float:
        """Of the implied volatilities of the quotes that were fitted."""
        return root_mean_square(self.quotes["model_vol"] - self.quotes["market_vol"])

    @property
    def digest(self) -> str:
        return digest({name: Array.of(value) for name, value in self.parameters.items()})

    def by_expiry(self) -> list[dict[str, Any]]:
        """A summary of the fitted quotes of each root and expiry."""
        quotes, series = self.quotes, defaultdict(list)
        for row in np.flatnonzero(quotes["dropped"] == ""):
            series[quotes["expiry"].item(row), quotes["root"].item(row)].append(row)
        errors = quotes["model_vol"] - quotes["market_vol"]
        return [
            {
                "root": root,
                "expiry": expiry,
                "forward": median(quotes["forward"][rows]),
                "discount": median(quotes["discount"][rows]),
                "quotes": len(rows),
                "volatility_rmse": root_mean_square(errors[rows]),
            }
            for (expiry, root), rows in sorted(series.items())
        ]


@program
def calibrate(pricer: Pricer, quotes: Columns) -> Steps[Calibration, ModelError]:
    """Fit the model's parameters. The columns are those of a plain table of quotes."""
    return (yield from calibration_of(pricer, (yield from require(chain_of_columns(quotes)))))


@program
def calibration_of(pricer: Pricer, chain: Chain) -> Steps[Calibration, ModelError]:
    settings = pricer.settings
    if settings.payoff != "european":
        yield from fail(
            InvalidInput("the run", "it has learnt an average, and quotes are European")
        )
    box = {each.name: settings.box[each.name] for each in model_of(settings).parameters}
    free = {name: ends for name, ends in box.items() if ends[0] < ends[1]}
    if not free:
        yield from fail(InvalidInput("the run", "its box fixes every parameter"))
    screen = yield from screened(chain, settings.box["expiry"])
    if len(screen.kept) < len(free):
        reasons = Counter(screen.dropped[screen.dropped != ""].tolist())
        listed = "".join(f"; {count:,}: {reason}" for reason, count in reasons.most_common())
        reason = f"{len(screen.kept)} quotes are usable, for {len(free)} parameters{listed}"
        yield from fail(InvalidInput(chain.source, reason))
    kept = {name: column[screen.kept] for name, column in screen.columns.items()}
    yield from warn_if_unfinished(pricer)
    surface = yield from surface_of(pricer, kept, list(free))

    def point_at(values: Vector) -> dict[str, float]:
        return {name: ends[0] for name, ends in box.items()} | dict(zip(free, values, strict=True))

    tolerances = _tolerances(kept)

    @program
    def linearised(values: Vector) -> Steps[Linearisation, ModelError]:
        prices, slopes = yield from surface.at(point_at(values))
        return (prices - kept["mid"]) / tolerances, [slope / tolerances for slope in slopes]

    best = yield from lowest_minimum(linearised, list(free.values()))
    point = point_at(best.point)
    prices, _ = yield from surface.at(point)
    fitted = {"model_price": prices, "residual": prices - kept["mid"]}
    fitted["model_vol"] = (yield from volatilities(kept, prices))["implied_vol"]
    at_edge = tuple(name for name, ends in free.items() if _is_at_edge(point[name], *ends))
    for name in at_edge:
        yield from Warn(
            f"{name} = {point[name]:.6g} is at the edge of the trained box, {list(box[name])}: "
            "a wider box may fit better"
        )
    if not best.converged:
        yield from Warn("the fit was still improving at its last iteration")
    return Calibration(point, at_edge, best.converged, _by_quote(chain, screen, fitted), pricer)


def _tolerances(quotes: Mapping[str, Column]) -> Column:
    """The error in each price that counts as one."""
    half_spread = 0.5 * (quotes["ask"] - quotes["bid"])
    by_volatility, by_price = (
        VOLATILITY_TOLERANCE * quotes["vega"],
        PRICE_TOLERANCE * quotes["asset"],
    )
    squares: Column = np.square(half_spread) + np.square(by_volatility) + np.square(by_price)
    return np.sqrt(squares)


def _is_at_edge(value: float, low: float, high: float) -> bool:
    return min(value - low, high - value) <= EDGE * (high - low)


def _by_quote(
    chain: Chain, screen: Screened, fitted: Mapping[str, Column]
) -> dict[str, NDArray[Any]]:
    columns = screen.columns
    quotes: dict[str, NDArray[Any]] = {
        "root": chain.roots,
        "type": np.where(columns["sign"] > 0, "call", "put"),
        **{
            n: np.array(columns[n])
            for n in ("strike", "expiry", "bid", "ask", "forward", "discount")
        },
        "market_vol": columns["implied_vol"],
    }
    for name in ("model_vol", "model_price", "residual"):
        quotes[name] = np.full(len(screen.dropped), np.nan)
        quotes[name][screen.kept] = fitted[name]
    return quotes | {"dropped": screen.dropped}
