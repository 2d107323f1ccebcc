"""The noise that drives simulated paths."""
