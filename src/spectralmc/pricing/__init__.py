"""Option prices from a network that learns a model's characteristic function from simulated paths.

Each function gives a program for `spectralmc.run`. torch is imported only once a network is built,
so that a bad run file is refused at once.
"""

from spectralmc.pricing.calibration.fitting import Calibration, calibrate
from spectralmc.pricing.models.sde import Sde, sde
from spectralmc.pricing.network.pricer import Pricer, load
from spectralmc.pricing.settings.run import (
    NetworkSettings,
    Settings,
    SimulationSettings,
    TrainingSettings,
)
from spectralmc.pricing.settings.run_file import read_settings
from spectralmc.pricing.simulation import Estimates, simulate
from spectralmc.pricing.training.trainer import train
from spectralmc.pricing.valuation.analysis import analyse
from spectralmc.pricing.valuation.distributions import distribution
from spectralmc.pricing.valuation.prices import price

__all__ = [
    "Calibration",
    "Estimates",
    "NetworkSettings",
    "Pricer",
    "Sde",
    "Settings",
    "SimulationSettings",
    "TrainingSettings",
    "analyse",
    "calibrate",
    "distribution",
    "load",
    "price",
    "read_settings",
    "sde",
    "simulate",
    "train",
]
