"""The graph: a flat, immutable list of typed equations, with a printer and a content digest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import TypeVar, final

from attrs import astuple, field, frozen

from effects.graph import primitives as p
from effects.graph.checker import check
from effects.graph.types import GraphError, TensorType
from effects.graph.value import Value

T = TypeVar("T")


@final
@frozen
class Equation:
    """Operands are the positions of earlier equations."""

    primitive: p.Primitive
    operands: tuple[int, ...]
    type: TensorType
    origin: str = field(default="", eq=False)


@final
@frozen(eq=False, repr=False)
class Graph:
    """A checked computation from named inputs to named outputs."""

    equations: tuple[Equation, ...]
    outputs: tuple[tuple[str, int], ...]

    def __attrs_post_init__(self) -> None:
        check([(e.primitive, e.operands, e.type) for e in self.equations], self.outputs)

    @staticmethod
    def of(outputs: Mapping[str, Value], origins: Mapping[Value, str] | None = None) -> Graph:
        """The graph that computes `outputs`, with equal expressions merged and none unused.

        Its order depends on structure alone, not on the order in which Python built the values.
        """
        names = sorted(outputs)
        equations: list[Equation] = []
        positions: dict[Value, int] = {}
        merged: dict[tuple[p.Primitive, tuple[int, ...]], int] = {}
        for value in operands_first(outputs[name] for name in names):
            key = value.primitive, tuple(positions[operand] for operand in value.operands)
            # A counter stands for its loop, so two counters stay apart.
            if key not in merged or isinstance(value.primitive, p.Counter):
                merged[key] = len(equations)
                origin = origins.get(value, "") if origins else value.origin
                equations.append(Equation(*key, value.type, origin))
            positions[value] = merged[key]
        return Graph(tuple(equations), tuple((name, positions[outputs[name]]) for name in names))

    @cached_property
    def input_types(self) -> Mapping[str, TensorType]:
        leaves = (equation.primitive for equation in self.equations)
        return {leaf.name: leaf.type for leaf in leaves if isinstance(leaf, p.Input)}

    @cached_property
    def output_types(self) -> Mapping[str, TensorType]:
        return {name: self.equations[position].type for name, position in self.outputs}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(str(self).encode()).hexdigest()

    def apply(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """The outputs as expressions over `inputs`. An input that is not given stays an input."""

        def substitute(value: Value) -> Value:
            if not isinstance(value.primitive, p.Input) or value.primitive.name not in inputs:
                return value
            given = inputs[value.primitive.name]
            if given.type != value.type:
                raise GraphError(f"input {value.primitive.name} is {value.type}, not {given.type}")
            return given

        return self.rewrite(substitute)

    def rewrite(self, replace: Callable[[Value], Value]) -> dict[str, Value]:
        """The outputs as expressions, with each equation's value passed through `replace`."""
        values: list[Value] = []
        for equation in self.equations:
            operands = tuple(values[operand] for operand in equation.operands)
            value = Value(equation.primitive, operands, equation.type, equation.origin)
            values.append(replace(value))
        return {name: values[position] for name, position in self.outputs}

    def __str__(self) -> str:
        lines = [
            " ".join(
                [f"%{position}: {equation.type} =", _spelled(equation.primitive)]
                + [f"%{operand}" for operand in equation.operands]
            )
            for position, equation in enumerate(self.equations)
        ]
        lines += [f"output {json.dumps(name)} %{position}" for name, position in self.outputs]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Graph {self.digest[:12]} of {len(self.equations)} equations>"


def operands_first(roots: Iterable[Value]) -> list[Value]:
    """Every value that `roots` depend on, each after its operands."""
    return depth_first(list(roots), lambda value: value.operands)


def depth_first(roots: Sequence[T], operands_of: Callable[[T], Sequence[T]]) -> list[T]:
    """All that `roots` depend on, each after its operands, which are visited in their order."""
    order: list[T] = []
    seen: set[T] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(operands_of(node)))
    return order


def _spelled(primitive: p.Primitive) -> str:
    match primitive:
        case p.Pointwise():
            return primitive.value
        case p.Input(name=name):
            return f"input {json.dumps(name)}"
        case p.Constant(bits=bits):
            return f"constant {bits:#x}"
        case p.Table(data=data):
            return f"table {hashlib.sha256(data).hexdigest()}"
    settings = [s.value if isinstance(s, Enum) else s for s in astuple(primitive, recurse=False)]
    # NumPy's integers print differently from Python's, and must not change a digest.
    return type(primitive).__name__.lower() + json.dumps(settings, default=int)
