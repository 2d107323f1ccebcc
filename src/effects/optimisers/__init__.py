"""Optimisers and learning-rate schedules: frozen values whose arithmetic is all in the graph."""

from effects.optimisers.adam import Adam
from effects.optimisers.optimiser import Optimiser
from effects.optimisers.schedules import Cosine, Schedule

__all__ = ["Adam", "Cosine", "Optimiser", "Schedule"]
