"""Direct simulation. It also covers the pilots, the controls and the sums that the host keeps."""

from __future__ import annotations

from effects.arrays import Array, Arrays
from effects.program import Steps, program
from spectralmc.pricing.simulation import simulate
from spectralmc.training.calling import ModelError


@program
def simulation() -> Steps[Arrays, ModelError]:
    """A far digital under Bates, and an Asian option under rough Bergomi."""
    contracts = {
        **{"model": ["bates", "rough_bergomi"], "payoff": ["digital", "asian"], "fixings": [0, 4]},
        **{"type": ["put", "call"], "spot": 100, "strike": [40, 95], "expiry": 0.5},
        **{"rate": 0.03, "dividend": 0.01, "rho": -0.7, "xi0": 0.04, "eta": 1.9, "hurst": 0.1},
        **{"v0": 0.04, "kappa": 1.5, "theta": 0.05, "xi": 0.8},
        **{"jump_rate": 0.5, "jump_mean": -0.1, "jump_sd": 0.15},
    }
    found = yield from simulate("mixed", contracts, paths=8192, seed=1, time_steps=8)
    return {"price": Array.of(found.price), "std_error": Array.of(found.std_error)}
