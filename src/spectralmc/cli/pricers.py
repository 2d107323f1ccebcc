"""The commands that use a trained pricer."""

from spectralmc.cli import calibrate, distribution, price, report

COMMANDS = (price.price, distribution.distribution, calibrate.calibrate, report.report)
