"""What one run of the user's code recorded, and where two such runs part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import final

from attrs import frozen

from effects.graph import Value
from effects.graph.primitives import Constant, Convert, Pointwise, View
from effects.graph.traversal import operands_first
from effects.layers.complex import Complex, Number


@final
@frozen(eq=False)
class Trace:
    outputs: Mapping[str, Value]
    returned: object
    """The function's result, with a slot in the place of each tensor."""
    literals: Sequence[object]
    """The Python numbers and strings in it."""
    operations: Sequence[tuple[str, Number]]
    """In order: the user's line, and a result of it."""


@final
class Comparison:
    """Equal expressions get equal numbers, whichever trace they are in."""

    def __init__(self, first: Trace) -> None:
        self._first = first
        self._expressions: dict[tuple[object, ...], int] = {}
        self._zeros: set[int] = set()
        self._of_first = self._numbered(first)

    def difference(self, later: Trace) -> str | None:
        """The line at which `later` first computes something else; "" if there is no one line."""
        numbered = (later, self._numbered(later)), (self._first, self._of_first)
        ours, theirs = (
            {name: of[x] for name, x in trace.outputs.items()} for trace, of in numbered
        )
        if ours == theirs:
            return None if later.literals == self._first.literals else ""
        for (trace, numbers), (_, others) in numbered, numbered[::-1]:
            novel = set(numbers.values()) - set(others.values())
            for location, result in trace.operations:
                if numbers.get(result.real if isinstance(result, Complex) else result) in novel:
                    return location
        return ""

    def _numbered(self, trace: Trace) -> dict[Value, int]:
        numbers: dict[Value, int] = {}
        for value in operands_first(trace.outputs.values()):
            primitive, operands = value.primitive, [numbers[each] for each in value.operands]
            # A gradient that is added to a zeroed `grad` is the one that finds no `grad`.
            adds_to_zero = primitive is Pointwise.ADD and operands[0] in self._zeros
            if adds_to_zero and value.operands[1].type == value.type:
                numbers[value] = operands[1]
                continue
            key = primitive, *operands
            numbers[value] = self._expressions.setdefault(key, len(self._expressions))
            moved = isinstance(primitive, View | Convert) and operands[0] in self._zeros
            if moved or (isinstance(primitive, Constant) and not primitive.bits):
                self._zeros.add(numbers[value])
        return numbers
