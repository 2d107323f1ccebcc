"""The language-model commands."""

COMMANDS = ()
