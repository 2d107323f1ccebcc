"""`spectralmc align`."""

COMMANDS = ()
