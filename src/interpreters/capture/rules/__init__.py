"""The lowering rules: for each ATen operation, the graph that stands for it."""

from interpreters.capture.rules import (
    activations,
    arithmetic,
    complex,
    creation,
    indexing,
    losses,
    movement,
    normalisation,
    ordering,
    products,
    random,
    reductions,
    spatial,
    views,
)
from interpreters.capture.rules.rule import Rules

RULES: Rules = {
    **activations.RULES,
    **arithmetic.RULES,
    **complex.RULES,
    **creation.RULES,
    **indexing.RULES,
    **losses.RULES,
    **movement.RULES,
    **normalisation.RULES,
    **ordering.RULES,
    **products.RULES,
    **random.RULES,
    **reductions.RULES,
    **spatial.RULES,
    **views.RULES,
}
COMPLEX_RULES: Rules = complex.COMPLEX_RULES
"""Tried first when an operand or a result is complex."""
