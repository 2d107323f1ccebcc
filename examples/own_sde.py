"""SABR as a model of one's own: simulate it, train a network on it, and compare the two."""

from typing import Any

import numpy as np
from arguments import parser_for

import spectralmc as smc
from spectralmc import pricing


def sabr(x: Any, dt: Any, dw: Any, dz: Any) -> tuple[Any, dict[str, Any]]:
    """The price's volatility, and the change of each factor. `dw` drives the price."""
    shock = x.nu * (x.rho * dw + np.sqrt(1 - x.rho**2) * dz)
    growth = np.expm1(shock - x.nu**2 * dt / 2)
    return x.level * x.price ** (x.beta - 1), {"level": x.level * growth}


SABR = pricing.sde(
    sabr,
    parameters={"alpha": (0.01, 2), "beta": (0, 1), "nu": (0, 5), "rho": (-1, 1)},
    start={"level": "alpha"},
)
BOX = {
    "alpha": (0.1, 0.3),
    "beta": (0.7, 1),
    "nu": (0.2, 0.8),
    "rho": (-0.7, 0),
    "expiry": (0.1, 1),
}
MARKET = {"type": "call", "spot": 100, "strike": [80, 100, 120], "rate": 0.02, "dividend": 0}
CONTRACTS = {**MARKET, "expiry": 0.5, "alpha": 0.2, "beta": 0.8, "nu": 0.6, "rho": -0.4}


def main(device: smc.Device) -> None:
    simulated = smc.unwrap(smc.run(pricing.simulate(SABR, CONTRACTS), device))
    settings = pricing.Settings(
        model=SABR,
        box=BOX,
        simulation=pricing.SimulationSettings(contracts=64),
        training=pricing.TrainingSettings(steps=1000),
    )
    pricer = smc.unwrap(smc.run(pricing.train(settings), device))
    learnt = smc.unwrap(smc.run(pricing.price(pricer, CONTRACTS), device))
    print("simulated:", simulated.price.round(4), "+-", simulated.std_error.round(4))
    print("network:", learnt.round(4))
    print(f"largest difference: {abs(learnt - simulated.price).max():.4f}")
    print("digest:", pricer.digest)


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args().device)
