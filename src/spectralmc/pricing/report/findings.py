"""What a report shows: a pricer's figures beside those of an independent reference."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import final

import numpy as np
from attrs import frozen

from effects.arrays import Array, digest
from effects.program import Steps, program
from spectralmc.pricing.inputs.cells import Cells
from spectralmc.pricing.network.pricer import Pricer, warn_if_unfinished
from spectralmc.pricing.report import smiles
from spectralmc.pricing.report.smiles import Smiles
from spectralmc.pricing.settings.run import Settings, model_of
from spectralmc.pricing.simulation import simulated
from spectralmc.pricing.valuation.analysis import implied_vols
from spectralmc.pricing.valuation.distributions import distribution_of, point_columns
from spectralmc.pricing.valuation.prices import figures_of
from spectralmc.pricing.valuation.sums import root_mean_square
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError, call

BASIS_POINTS = 10_000
SCORES = np.arange(-5, 5) / 2
FINE_SCORES = np.arange(-120, 81) / 20
EXPIRY_SHARES = np.arange(4) / 3
LEAST_PRICE = 5 / BASIS_POINTS
"""Cheaper options are left out of the errors of implied volatility."""

WITH_A_FORMULA = ("gbm", "heston", "merton", "bates")
POINTS_BY_FORMULA, POINTS_BY_SIMULATION = 512, 32
_POINTS_A_CALL = 32


@final
@frozen(eq=False)
class Comparison:
    columns: Mapping[str, Column]
    """Those of `Smiles`, then `price`, `implied_vol`, `reference`, `reference_vol`, `std_error`."""

    @property
    def errors(self) -> Column:
        """In basis points of spot."""
        return BASIS_POINTS * (self.columns["price"] - self.columns["reference"])

    def summary(self) -> dict[str, float]:
        columns, sizes = self.columns, np.sort(abs(self.errors).ravel())
        gaps = (columns["implied_vol"] - columns["reference_vol"])[
            columns["reference"] > LEAST_PRICE
        ]
        return {
            "points": len(self.errors),
            "rmse_bp": root_mean_square(sizes),
            "p99_bp": sizes.item(math.ceil(0.99 * len(sizes)) - 1),
            "max_bp": sizes.item(-1),
            "volatility_rmse_bp": BASIS_POINTS * root_mean_square(gaps),
            "reference_error_bp": BASIS_POINTS * root_mean_square(columns["std_error"].ravel()),
        }


@final
@frozen(eq=False)
class Findings:
    pricer: Pricer
    paths: int | None
    """Of the reference, unless that is a formula."""
    inside: Comparison
    corners: Comparison
    centre: Comparison
    """The middle of the box, at several expiries."""
    curves: Mapping[str, Column]
    """The same points at many strikes, with `implied_vol` and `density`."""

    @property
    def digest(self) -> str:
        errors = {"inside": self.inside.errors, "corners": self.corners.errors}
        return digest({name: Array.of(each) for name, each in errors.items()})


def has_a_formula(settings: Settings) -> bool:
    return settings.model in WITH_A_FORMULA and settings.payoff == "european"


@program
def findings_of(pricer: Pricer, points: int | None, paths: int) -> Steps[Findings, ModelError]:
    yield from warn_if_unfinished(pricer)
    settings = pricer.settings
    count = points or (POINTS_BY_FORMULA if has_a_formula(settings) else POINTS_BY_SIMULATION)
    central = smiles.central_places(settings, EXPIRY_SHARES)[
        : None if "expiry" in smiles.free_axes(settings) else 1
    ]
    groups = (
        (yield from smiles.random_places(settings, count)),
        smiles.corner_places(settings, count),
        central,
    )
    options = yield from smiles.smiles_at(settings, np.concatenate(groups), SCORES)
    if has_a_formula(settings):
        reference, used = (yield from formula_prices(settings, options)), None
        std_error = np.zeros_like(reference)
    else:
        # Simulation draws from other streams than training, whatever the seed.
        estimates = yield from simulated(model_of(settings), options.contracts, paths=paths, seed=0)
        reference, std_error, used = estimates.price, estimates.std_error, estimates.paths
    found = yield from figures_of(pricer, options.contracts, ["price", "implied_vol"])
    found["reference_vol"] = yield from implied_vols(settings, options.contracts, reference)
    columns = _by_point(options, found | {"reference": reference, "std_error": std_error})
    ends = np.cumsum([0, *map(len, groups)])
    inside, corners, centre = (
        Comparison({name: column[start:stop] for name, column in columns.items()})
        for start, stop in itertools.pairwise(ends)
    )
    return Findings(pricer, used, inside, corners, centre, (yield from _curves(pricer, central)))


@program
def formula_prices(settings: Settings, options: Smiles) -> Steps[Column, ModelError]:
    import torch

    from spectralmc.pricing.report.fourier import time_values  # late, because it imports torch

    count, parts = len(options.columns["strike"]), []
    for start in range(0, count, _POINTS_A_CALL):
        rows = np.minimum(np.arange(start, start + _POINTS_A_CALL), count - 1)
        batch = {name: torch.tensor(column[rows]) for name, column in options.columns.items()}
        point = {name: batch[name][:, :1] for name in settings.box}
        parts.append(
            (
                yield from call(time_values, point, batch["deviation"][:, :1], batch["moneyness"])
            ).numpy()
        )
    return np.concatenate(parts)[:count].ravel()


@program
def _curves(pricer: Pricer, places: Column) -> Steps[dict[str, Column], ModelError]:
    options = yield from smiles.smiles_at(pricer.settings, places, FINE_SCORES)
    columns = options.contracts.columns
    points = {name: columns[name] for name in point_columns(pricer.settings)}
    points["level"] = columns["strike"]
    cells = Cells(points, {}, len(options.contracts), options.contracts.fault)
    law = yield from distribution_of(pricer, cells)
    found = yield from figures_of(pricer, options.contracts, ["implied_vol"])
    return _by_point(options, found | {"density": law["density"]})


def _by_point(options: Smiles, flat: Mapping[str, Column]) -> dict[str, Column]:
    shape = options.columns["strike"].shape
    return {**options.columns, **{name: column.reshape(shape) for name, column in flat.items()}}
