"""`spectralmc simulate`."""

COMMANDS = ()
