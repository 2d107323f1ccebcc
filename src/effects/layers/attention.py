"""The operands of scaled dot-product attention, whichever contract computes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from attrs import frozen

from effects.graph import Value
from effects.graph.operations import Attention


@final
@frozen(eq=False)
class AttentionOperands:
    """`query` is [..., L, E], `key` [..., S, E] and `value` [..., S, V].

    `visible`, `bias` and `dropout` broadcast to [..., L, S]. A term is masked where `visible` is
    false, where `bias` is -inf, and, if `causal`, where the key's position is past the query's.
    A row whose terms are all masked gives +0.
    """

    query: Value
    key: Value
    value: Value
    scale: float
    visible: Value | None = None
    bias: Value | None = None
    dropout: Value | None = None
    """A factor on each weight, after the weights have been totalled."""
    sinks: Value | None = None
    """It broadcasts to [..., L, 1]: a score that counts in the total alone."""
    causal: bool = False

    @staticmethod
    def of(operation: Attention, tensors: Sequence[Value]) -> AttentionOperands:
        query, key, value, *rest = tensors
        extras = dict(zip(operation.extras, rest, strict=True))
        return AttentionOperands(
            query, key, value, operation.scale, causal=operation.causal, **extras
        )

    @property
    def operation(self) -> Attention:
        return Attention(self.scale, self.causal, tuple(self._extras()))

    @property
    def tensors(self) -> list[Value]:
        return [self.query, self.key, self.value, *self._extras().values()]

    def _extras(self) -> dict[str, Value]:
        names = "visible", "bias", "dropout", "sinks"
        return {name: each for name in names if (each := getattr(self, name)) is not None}
