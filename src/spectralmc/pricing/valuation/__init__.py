"""Prices, Greeks and distributions from a trained pricer."""
