"""The interpreter of effects on files."""
