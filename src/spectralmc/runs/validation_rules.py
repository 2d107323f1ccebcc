"""The rules of a run's validation, and what they make of its results. Pure.

A validated run has more in its state, which training never reads: the best weights so far, and
for each validation batch its mark and the number of its recipe.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, final

import cattrs
from attrs import field, frozen
from attrs.validators import ge, gt, optional

from effects.arrays import Arrays
from spectralmc.runs.encoding import Unreadable
from spectralmc.runs.metrics import Metrics

SETTING = "validation"
"""The key of the rules in a run's configuration."""

BEST = "best/"
MARKS = "validation/batches"
CHOICES = "validation/choices"
FOR_VALIDATION = (BEST, MARKS, CHOICES)

SUMS = "sums"
"""A batch's output, binary64 [2, names]: each metric times its weight, and then the weights.

Its other output is the int32 `fault`, which counts from 1.
"""


@final
@frozen(kw_only=True)
class Rules:
    every: int = field(validator=gt(0))
    names: tuple[str, ...]
    monitor: str
    mode: Literal["min", "max"]
    patience: int | None = field(validator=optional(gt(0)))
    min_delta: float = field(validator=ge(0))
    data: str
    """The digest of the validation batches."""
    graph: str
    """That of what is computed from them."""

    def measures_like(self, other: Rules) -> bool:
        """Whether the best result under one set of rules is the best under the other."""
        keys = "names", "monitor", "mode", "data", "graph"
        return all(getattr(self, key) == getattr(other, key) for key in keys)


def best_weights(state: Arrays) -> Arrays:
    """Under the names that the weights have in the state. At first they are the initial ones."""
    return {n.removeprefix(BEST): array for n, array in state.items() if n.startswith(BEST)}


def rules_in(configuration: Mapping[str, Any]) -> Rules | None:
    if SETTING not in configuration:
        return None
    try:
        rules = cattrs.Converter(detailed_validation=False).structure(configuration[SETTING], Rules)
    except Exception as error:  # cattrs raises a bare Exception for a wrong literal
        raise Unreadable(f"its rules of validation are ill-formed ({error!r})") from error
    if rules.monitor not in rules.names:
        raise Unreadable("its validation does not compute what it monitors")
    return rules


@final
class Standing:
    """Which validation is the best so far, and whether patience has run out."""

    def __init__(self, rules: Rules, validations: Metrics) -> None:
        self._rules = rules
        self._lowest = self._to_beat = math.inf
        self._waited = 0
        self.best: int | None = None
        """The step after which it was made. Of equals it is the first, and a NaN never is."""
        for step, value in validations.get(rules.monitor, {}).items():
            self.note(step, value)

    def note(self, step: int, value: float) -> None:
        cost = value if self._rules.mode == "min" else -value
        if cost < self._lowest:
            self.best, self._lowest = step, cost
        self._waited += 1
        if cost < self._to_beat:
            self._waited, self._to_beat = 0, cost - self._rules.min_delta

    @property
    def stopped(self) -> bool:
        return self._rules.patience is not None and self._waited >= self._rules.patience
