"""Prices by direct Monte Carlo simulation, each with its standard error."""

from spectralmc.pricing.simulation.mixed import simulate
from spectralmc.pricing.simulation.single_model import DEFAULT_PATHS, Estimates, simulated

__all__ = ["DEFAULT_PATHS", "Estimates", "simulate", "simulated"]
