"""Which of an operation's arguments decide its fragment, and which are only inputs to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, final

import torch
from attrs import frozen

from interpreters.capture.recording.lowering import Operation
from interpreters.capture.rules.arithmetic import ROOTS, WHOLE_POWERS
from interpreters.capture.rules.rule import Kind

_NUMBERS = {
    **dict.fromkeys(("fill", "masked_fill"), ("value",)),
    **dict.fromkeys(("full", "full_like", "new_full"), ("fill_value",)),
    "scalar_tensor": ("s",),
    "normal": ("mean", "std"),
    "linspace": ("start", "end"),
}
"""Which arguments may be inputs of the graph, beside the operands of pointwise operations."""
_SPECIAL_POWERS = frozenset({*WHOLE_POWERS, *ROOTS})


class Arguments(NamedTuple):
    key: tuple[object, ...]
    """With the operation, it decides the fragment."""
    tensors: list[torch.Tensor]
    numbers: list[float]
    varying: list[str]
    """The names of those numbers."""
    generator: torch.Generator | None


@final
@frozen
class Signature:
    names: tuple[str, ...]
    numbers: frozenset[str]
    fixed: frozenset[float]
    """The numbers that a rule treats in a way of its own."""
    is_pointwise: bool

    @staticmethod
    def of(operation: Operation) -> Signature:
        name = operation.name
        rule = operation.real_rule
        numbers = _NUMBERS.get(name, ())
        if is_pointwise := rule is not None and rule.kind is Kind.POINTWISE:
            numbers = tuple(each.name for each in operation.parameters if each.is_operand)
        fixed = _SPECIAL_POWERS if name == "pow" else frozenset({0, 1})
        names = tuple(each.name for each in operation.parameters)
        return Signature(names, frozenset(numbers), fixed, is_pointwise)

    def sorted(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        tensors: list[torch.Tensor] = []
        numbers: list[float] = []
        varying: list[str] = []
        key: list[object] = [torch.get_default_dtype(), *kwargs]
        generator = None
        named = zip(self.names, args, strict=False)
        for name, argument in (*named, *kwargs.items()) if kwargs else named:
            kind = type(argument)
            if (kind is float or kind is int) and name in self.numbers and self._varies(argument):
                numbers.append(argument)
                varying.append(name)
                key.append(kind)
            elif name == "generator":
                generator = argument
            else:
                key.append(described(argument, tensors))
        return Arguments(tuple(key), tensors, numbers, varying, generator)

    def _varies(self, number: float) -> bool:
        return number not in self.fixed and -(2**63) < number < 2**63


def described(argument: Any, tensors: list[torch.Tensor]) -> object:
    """All of an argument that its fragment depends on. Its tensors are added to `tensors`."""
    kind = type(argument)
    if kind is int or argument is None:
        return argument
    if kind is list or kind is tuple:
        return tuple([x if type(x) is int else described(x, tensors) for x in argument])
    if not isinstance(argument, torch.Tensor):
        return kind, repr(argument)
    tensors.append(argument)
    if argument.layout is not torch.strided or argument.is_nested:
        return argument.layout
    flags = argument.is_cpu, argument.is_neg(), argument.is_conj()
    return argument.dtype, argument.shape, argument.stride(), flags
