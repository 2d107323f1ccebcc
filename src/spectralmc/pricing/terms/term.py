"""How a term is known by a heading and a cell, and in which rows it would change the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias, final

from attrs import frozen

from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.terms.phrases import Phrase
from spectralmc.tables.table import Column

Facts: TypeAlias = Mapping[str, Column]
"""The columns that are read, what else is known of each row, and the `cell`'s own number."""


@final
@frozen
class Term:
    reason: str
    heading: str
    """A pattern for the whole of it."""
    is_stated: Callable[[Phrase], bool] = lambda cell: cell.states
    matters: Callable[[Facts], Mask | bool] = lambda rows: True
    moves_underlying: bool = False
    """Whether it changes the law of the underlying or its average, and not just the payoff."""
