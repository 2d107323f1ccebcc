"""Option prices from a network that learns a model's characteristic function from simulated paths.

Each function gives a program for `spectralmc.run`. torch is imported only once a network is built,
so that a bad run file is refused at once.
"""

from spectralmc.pricing.pricer import Pricer, load
from spectralmc.pricing.prices import price
from spectralmc.pricing.run_file import read_settings
from spectralmc.pricing.settings import (
    NetworkSettings,
    Settings,
    SimulationSettings,
    TrainingSettings,
)
from spectralmc.pricing.training import train

__all__ = [
    "NetworkSettings",
    "Pricer",
    "Settings",
    "SimulationSettings",
    "TrainingSettings",
    "load",
    "price",
    "read_settings",
    "train",
]
