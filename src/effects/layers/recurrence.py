"""The operands of one layer of an RNN, LSTM or GRU, in one direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from attrs import frozen

from effects.graph import Value
from effects.graph.operations import Cell, Recurrence


@final
@frozen(eq=False)
class RecurrenceOperands:
    """Each step's gates are `fed[step] + (hidden @ weight + bias)`."""

    cell: Cell
    backwards: bool
    fed: Value
    """[steps, batch, gates]: the input, which has been through its own product and bias."""
    state: Sequence[Value]
    """The hidden state to start from, and an LSTM's memory."""
    weight: Value
    bias: Value | None
    projection: Value | None
    """An LSTM may multiply each hidden state by this."""

    @staticmethod
    def of(operation: Recurrence, tensors: Sequence[Value]) -> RecurrenceOperands:
        fed, *state = tensors[: 1 + operation.cell.states]
        weight, *rest = tensors[1 + operation.cell.states :]
        bias = rest[0] if operation.has_bias else None
        projection = rest[-1] if operation.has_projection else None
        return RecurrenceOperands(
            operation.cell, operation.backwards, fed, state, weight, bias, projection
        )

    @property
    def operation(self) -> Recurrence:
        present = self.bias is not None, self.projection is not None
        return Recurrence(self.cell, self.backwards, *present)

    @property
    def tensors(self) -> list[Value]:
        optional = [each for each in (self.bias, self.projection) if each is not None]
        return [self.fed, *self.state, self.weight, *optional]

    @property
    def order(self) -> range:
        """The steps, as they are taken."""
        return range(self.fed.shape[0])[:: -1 if self.backwards else 1]
