"""The lowering rules: for each ATen operation, the graph that stands for it."""

from interpreters.capture.rules import (
    activations,
    arithmetic,
    creation,
    losses,
    movement,
    products,
    reductions,
    views,
)
from interpreters.capture.rules.rule import Rules

_MODULES = (activations, arithmetic, creation, losses, movement, products, reductions, views)

RULES: Rules = {name: rule for module in _MODULES for name, rule in module.RULES.items()}
COMPLEX_RULES: Rules = {}
"""Tried first when an operand or a result is complex."""
