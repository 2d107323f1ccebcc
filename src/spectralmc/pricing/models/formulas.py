"""A user's arithmetic as plain data, which a run folder can hold and which is never executed.

A function is called once, on symbols, and what it does to them becomes a list of instructions. Each
is a name from a fixed table, and the positions of earlier instructions.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NoReturn, TypeAlias, final

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from effects.graph import DType, Value, ops
from effects.graph.value import constant_number
from effects.numerics import functions

Instruction: TypeAlias = tuple[Any, ...]
"""("input", name), ("number", float), or an operation and its operands' positions."""

MOST_INSTRUCTIONS = 2000


class Unsound(ValueError):
    """The formulas cannot be used, for the reason given."""


def _power(base: Value, exponent: Value) -> Value:
    number = constant_number(exponent)
    if number is not None and abs(number) <= 16 and number == int(number):
        return functions.integer_power(base, int(number))
    return ops.sqrt(base) if number == 0.5 else functions.pow(base, exponent)


def _truth(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Every value is a float, so a comparison is 1 or 0."""
    return lambda left, right: compare(left, right).astype(left.dtype)


_OPERATIONS: Mapping[str, tuple[int, Callable[..., Value]]] = {
    "add": (2, operator.add),
    "subtract": (2, operator.sub),
    "multiply": (2, operator.mul),
    "divide": (2, operator.truediv),
    "power": (2, _power),
    "minimum": (2, ops.minimum),
    "maximum": (2, ops.maximum),
    "less": (2, _truth(operator.lt)),
    "less_equal": (2, _truth(operator.le)),
    "greater": (2, _truth(operator.gt)),
    "greater_equal": (2, _truth(operator.ge)),
    "where": (3, lambda truth, yes, no: ops.select(ops.not_equal(truth, 0.0), yes, no)),
    "negative": (1, operator.neg),
    "absolute": (1, abs),
    "square": (1, lambda x: x * x),
    "sqrt": (1, ops.sqrt),
    "exp": (1, functions.exp),
    "expm1": (1, functions.expm1),
    "log": (1, functions.log),
    "log1p": (1, functions.log1p),
    "tanh": (1, functions.tanh),
    "sin": (1, functions.sin),
    "cos": (1, functions.cos),
}
"""By NumPy's names: the number of operands, and the meaning."""


@final
class Symbol(NDArrayOperatorsMixin):
    """Stands for a number on every path. NumPy hands its functions over to it."""

    def __init__(self, instructions: list[Instruction], instruction: Instruction) -> None:
        if len(instructions) >= MOST_INSTRUCTIONS:
            raise Unsound(f"it takes more than {MOST_INSTRUCTIONS} operations")
        self.instructions = instructions
        self.position = len(instructions)
        instructions.append(instruction)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: object, **options: Any
    ) -> Any:
        # `x += y` asks for its result in `x`, and gets a new symbol, as it would a new float.
        if method != "__call__" or set(options) - {"out"}:
            raise Unsound(f"only plain calls of {ufunc.__name__} can be simulated")
        return self._applied(ufunc.__name__, operands)

    def __array_function__(
        self, function: Callable[..., object], types: object, operands: Any, options: object
    ) -> Symbol:
        if function is np.clip and len(operands) == 3 and not options:
            return self._applied("minimum", (self._applied("maximum", operands[:2]), operands[2]))
        return self._applied(function.__name__, operands)

    def __bool__(self) -> NoReturn:
        raise Unsound("`if`, `min` and `max` cannot see a path: use np.where or np.maximum")

    def __float__(self) -> NoReturn:
        raise Unsound("`math` and `float` cannot see a path: use NumPy's functions")

    def _applied(self, name: str, operands: Sequence[object]) -> Symbol:
        if name not in _OPERATIONS or len(operands) != _OPERATIONS[name][0]:
            known = ", ".join(_OPERATIONS)
            raise Unsound(f"{name} cannot be simulated with these operands; there are {known}")
        positions = [position_of(self.instructions, each) for each in operands]
        return Symbol(self.instructions, (name, *positions))


def position_of(instructions: list[Instruction], value: object) -> int:
    """The instruction that gives a symbol or a number."""
    if isinstance(value, Symbol) and value.instructions is instructions:
        return value.position
    if isinstance(value, Real):
        return Symbol(instructions, ("number", float(value) + 0.0)).position  # -0.0 equals 0.0
    raise Unsound(f"a {type(value).__name__} is neither a number nor made from the arguments")


def inputs_used(instructions: Sequence[Instruction]) -> list[frozenset[str]]:
    """The inputs on which each instruction depends. This is also the check of stored ones."""
    if len(instructions) > MOST_INSTRUCTIONS:
        raise Unsound(f"it takes more than {MOST_INSTRUCTIONS} operations")
    used: list[frozenset[str]] = []
    for instruction in instructions:
        match instruction:
            case ("input", str(name)):
                used.append(frozenset({name}))
            case ("number", float(number)) if math.isfinite(number):
                used.append(frozenset())
            case (str(name), *operands) if (
                name in _OPERATIONS
                and len(operands) == _OPERATIONS[name][0]
                and all(type(each) is int and 0 <= each < len(used) for each in operands)
            ):
                used.append(frozenset[str]().union(*(used[each] for each in operands)))
            case _:
                raise Unsound(f"{instruction!r:.80} is no operation on finite numbers")
    return used


def evaluated(
    instructions: Sequence[Instruction], inputs: Mapping[str, Value], dtype: DType
) -> dict[int, Value]:
    """By position, every value that `inputs` are enough for."""
    values: dict[int, Value] = {}
    for position, (name, *operands) in enumerate(instructions):
        if name == "number":
            values[position] = ops.constant(operands[0], dtype)
        elif name == "input":
            if operands[0] in inputs:
                values[position] = inputs[operands[0]]
        elif all(each in values for each in operands):
            values[position] = _OPERATIONS[name][1](*(values[each] for each in operands))
    return values
