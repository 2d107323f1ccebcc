"""What is read from a pricer: Greeks, quantiles, and a calibration with its solves on the host."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from returns.result import Success

from effects.arrays import Array, Arrays
from effects.compute import Initialise
from effects.numerics.philox import Key
from effects.program import Steps, attempt, program
from spectralmc import pricing
from spectralmc.pricing.network.initial_weights import initial_weights
from spectralmc.pricing.network.pricer import types_of
from spectralmc.training.calling import ModelError

_POINT = {"v0": 0.04, "kappa": 1.5, "theta": 0.05, "xi": 0.6, "rho": -0.5}
_SETTINGS = pricing.Settings(
    model="heston",
    box={n: (x, x) for n, x in _POINT.items()}
    | {"v0": (0.01, 0.25), "theta": (0.01, 0.25), "expiry": (0.05, 2.0)},
    network=pricing.NetworkSettings(layers=1, width=8, components=2),
)


@program
def pricer_figures() -> Steps[Arrays, ModelError]:
    """The starting weights serve, since they too give a law."""
    weights = yield from Initialise(initial_weights(types_of(_SETTINGS), Key.of(1)))
    pricer = pricing.Pricer(_SETTINGS, weights, np.zeros(_SETTINGS.training.steps, np.float32))
    row = np.arange(24)
    options = {
        "type": np.where(row % 2, "call", "put"),
        "strike": 85.0 + 10 * (row // 2 % 4),
        "expiry": 0.25 + 0.5 * (row // 8),
    }
    contracts = {**options, **_POINT, "spot": 100.0, "rate": 0.01, "dividend": 0.02}
    figures = yield from pricing.analyse(pricer, contracts, ["implied_vol", "greeks", "d_theta"])
    questions = {"level": options["strike"], "probability": (row + 0.5) / 24}
    law = yield from pricing.distribution(pricer, contracts | questions)
    middles = figures["price"] + 0.02 * (row % 5 - 2)
    found: dict[str, ArrayLike] = {**figures, **law}
    quotes = options | {"bid": middles - 0.05, "ask": middles + 0.05}
    # A rehearsal's prices are all zero, and cannot be fitted. In a run, absent outputs differ.
    outcome = yield from attempt(pricing.calibrate(pricer, quotes))
    if isinstance(outcome, Success):
        fit = outcome.unwrap()
        found |= {f"calibrated/{n}": fit.quotes[n] for n in ("forward", "residual", "model_vol")}
        found["calibrated/parameters"] = list(fit.parameters.values())
    return {name: Array.of(each) for name, each in found.items()}
