"""What a training step needs of an optimiser: state in, state out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from effects.arrays import Array
from effects.graph import TensorType, Value


class Optimiser(Protocol):
    def initial_state(self, parameters: Mapping[str, TensorType]) -> dict[str, Array]:
        """Every name starts with `optimiser/`."""

    def update(
        self,
        parameters: Mapping[str, Value],
        gradients: Mapping[str, Value],
        state: Mapping[str, Value],
        step: Value,
    ) -> tuple[dict[str, Value], dict[str, Value]]:
        """The new parameters and the new state. `step` counts the steps already taken."""
