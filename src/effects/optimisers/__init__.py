"""Optimisers and learning-rate schedules: frozen values whose arithmetic is all in the graph."""

from effects.optimisers.adagrad import Adagrad
from effects.optimisers.adam import Adam, AdamW
from effects.optimisers.optimiser import Group, Optimiser
from effects.optimisers.rmsprop import RMSprop
from effects.optimisers.schedules import (
    Cosine,
    Lambda,
    Linear,
    OneCycle,
    Schedule,
    StepDecay,
    Warmup,
)
from effects.optimisers.sgd import SGD

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Cosine",
    "Group",
    "Lambda",
    "Linear",
    "OneCycle",
    "Optimiser",
    "RMSprop",
    "Schedule",
    "StepDecay",
    "Warmup",
]
