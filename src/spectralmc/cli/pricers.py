"""The commands that use a trained pricer."""

from spectralmc.cli import price

COMMANDS = (price.price,)
