"""Aligning files: what `spectralmc align` runs. Nothing here is public."""
