"""A numerics contract: a pure value that gives each named operation its meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, final

from attrs import field, frozen

from effects import FIRST_CONTRACT
from effects.graph.operations import Operation
from effects.graph.primitives import Primitive

Expansion: TypeAlias = Callable[..., Sequence[Any]]
"""From an operation and its operands to its results, all of them `Value`s.

It may use other named operations, which the same contract then expands.
"""


@final
@frozen
class Contract:
    name: str
    expansions: Mapping[type[Operation], Expansion] = field(eq=False, repr=False)


ENCLOSING = Contract(FIRST_CONTRACT, {})
"""For an operation inside an expansion, which takes the contract of the one around it."""


@final
@frozen
class Named:
    """Result number `result` of an operation.

    Each carries its contract, so that no rearranging of a graph can lose it.
    """

    operation: Operation
    contract: Contract
    result: int = 0


Operator: TypeAlias = Primitive | Named
"""What an equation applies to its operands."""
