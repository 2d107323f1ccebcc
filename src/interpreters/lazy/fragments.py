"""One operation on operands of given shapes, as a graph of its own.

A fragment sees each tensor as an input, wherever that came from. So its bits cannot depend on
which other operations share a graph with it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, final

import torch
from attrs import frozen
from torch._ops import OpOverload
from torch._subclasses import fake_tensor

from effects.graph import DType, Graph, Shape, Value, ops
from effects.layers.complex import Complex, Number, packed, partwise
from effects.numerics.philox import Key
from interpreters.capture.recording.calls import TensorCall
from interpreters.capture.recording.conversion import is_representable
from interpreters.capture.recording.data_dependence import SHAPE_DEPENDS_ON_DATA, constant_elements
from interpreters.capture.recording.lowering import Operation, fitted, involves_complex, lowered
from interpreters.capture.recording.result_shapes import bound_shape_cache, stand_in_results
from interpreters.capture.recording.structure import map_arguments, tensors_in
from interpreters.capture.rules.rule import NotSupported, Varying
from interpreters.lazy.geometry import Geometry

_FILLS = "fill", "zero"


@final
@frozen
class Result:
    """A tensor to allocate."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: torch.dtype
    geometry: Geometry

    @staticmethod
    def like(tensor: torch.Tensor) -> Result:
        return Result(tuple(tensor.shape), tensor.stride(), tensor.dtype, Geometry.of(tensor))

    def allocated(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=_CPU)


_CPU = torch.device("cpu")


@final
@frozen(eq=False)
class Fragment:
    """Inputs: `operand/N` and `number/N/TYPE`. Outputs: `written/N`, `result/N` and `check/N`."""

    name: str
    graph: Graph
    operands: tuple[Geometry, ...]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    results: tuple[Result | int | None, ...]
    """A number says that the operand at that position is returned."""
    container: type | None
    numbers: tuple[tuple[str, int, DType], ...]
    """Each such input's name, its position among the operation's numbers, and its type."""
    draws: int
    """How many random streams it uses. Its last two numbers are then the seed and the first."""
    checks: tuple[str, ...]
    """What to say if each fails."""
    is_scalar: bool
    """Whether it takes single numbers to single numbers."""


@final
class Resized(Exception):
    """An `out=` argument must first take the shape of its result."""

    def __init__(self, position: int, result: Result) -> None:
        self.position, self.result = position, result


@final
class Builder:
    def __init__(self, name: str, tensors: Sequence[torch.Tensor], numbers: int = 0) -> None:
        if not all(map(is_representable, tensors)):
            raise NotSupported("the layout or element type of an operand is not supported")
        self._name = name
        self._tensors = tensors
        self._geometries = tuple(map(Geometry.of, tensors))
        self._numbers = numbers
        self._written: dict[int, Value] = {}
        self._checks: list[tuple[Value, str]] = []
        self._draws = 0

    def read(self, position: int) -> Number:
        tensor, geometry = self._tensors[position], self._geometries[position]
        given = ops.full(geometry.shape, 0, geometry.dtype)
        if geometry.count:
            given = ops.placeholder(f"operand/{position}", geometry.dtype, geometry.shape)
        return _as_seen(tensor, Complex.from_pairs(given) if tensor.is_complex() else given)

    def write(self, position: int, elements: Number) -> None:
        if self._geometries[position].count:
            self._written[position] = packed(_as_seen(self._tensors[position], elements))

    def key(self) -> Key:
        seed, first = (Varying(self._numbers + n, False).given_as(DType.U64) for n in (0, 1))
        self._draws += 1
        stream = first if self._draws == 1 else first + (self._draws - 1)
        return Key(seed, ops.constant(0, DType.U64), stream)

    def require(self, holds: Value, otherwise: str) -> None:
        holds = ops.reduce_all(holds)
        if not constant_elements(holds):
            self._checks.append((holds, otherwise))

    def finish(
        self, results: Sequence[tuple[Number, torch.Tensor] | int | None], container: type | None
    ) -> Fragment:
        """Each new result comes with a tensor of its shape, strides and type."""
        outputs = {f"written/{position}": value for position, value in self._written.items()}
        outputs |= {f"check/{n}": holds for n, (holds, _) in enumerate(self._checks)}
        outputs |= {
            f"result/{n}": packed(each[0])
            for n, each in enumerate(results)
            if isinstance(each, tuple) and each[1].numel()
        }
        graph = Graph.of(outputs)
        inputs = [(name, name.split("/"), each) for name, each in graph.input_types.items()]
        types = [*graph.input_types.values(), *graph.output_types.values()]
        return Fragment(
            self._name,
            graph,
            self._geometries,
            tuple(sorted(int(path[1]) for _, path, _ in inputs if path[0] == "operand")),
            tuple(self._written),
            tuple(Result.like(each[1]) if isinstance(each, tuple) else each for each in results),
            container,
            tuple((n, int(path[1]), each.dtype) for n, path, each in inputs if path[0] == "number"),
            self._draws,
            tuple(otherwise for _, otherwise in self._checks),
            not self._draws and not self._checks and all(each.count == 1 for each in types),
        )


def _as_seen(tensor: torch.Tensor, stored: Number) -> Number:
    """Some views are read conjugated or negated. This is its own inverse."""
    if tensor.is_conj() and isinstance(stored, Complex):
        stored = stored.conjugate()
    return partwise(Value.__neg__, stored) if tensor.is_neg() else stored


@functools.cache
def _fake_mode() -> fake_tensor.FakeTensorMode:
    return fake_tensor.FakeTensorMode(allow_fallback_kernels=False)


def fragment_of(
    func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], varying: Sequence[str]
) -> Fragment:
    """`varying` names the arguments that are the operation's numbers."""
    operation = Operation.of(func)
    builder = Builder(str(func.overloadpacket), tensors_in([args, kwargs]), len(varying))
    if not operation.has_rule:
        raise NotSupported("it is not among the supported operations")
    stand_ins: list[torch.Tensor] = []

    def stand_in(real: torch.Tensor) -> torch.Tensor:
        stand_ins.append(Result.like(real).allocated())
        return stand_ins[-1]

    bound_shape_cache()
    with _fake_mode():
        args, kwargs = map_arguments(stand_in, (args, kwargs))
        shapes = [each.shape for each in stand_ins]
        try:
            returned = stand_in_results(func, args, kwargs)
        except fake_tensor.DynamicOutputShapeException as error:
            raise NotSupported(SHAPE_DEPENDS_ON_DATA) from error
        except fake_tensor.UnsupportedOperatorException as error:
            raise NotSupported("it is not among the supported operations") from error
    for position, each in enumerate(stand_ins):
        if each.shape != shapes[position]:
            raise Resized(position, Result.like(each))
    is_several = isinstance(returned, list | tuple)
    results = list(returned) if is_several else [returned]
    if not all(map(is_representable, tensors_in(results))):
        raise NotSupported("the layout or element type of its result is not supported")
    arguments = operation.named(args, kwargs)
    positions = {id(each): position for position, each in enumerate(stand_ins)}
    values: Sequence[Number | None]
    if any(each.numel() for each in tensors_in(results)):
        rule = operation.rule(involves_complex(arguments, results))
        numbers = {n: Varying(at, isinstance(arguments[n], float)) for at, n in enumerate(varying)}
        call = _FragmentCall(arguments, results, builder, positions)
        values = lowered(operation, rule, call, arguments, results, call.read, numbers)
    else:
        values = [None if x is None else fitted(ops.constant(0, DType.U8), x) for x in results]
    made: list[tuple[Number, torch.Tensor] | int | None] = []
    for tensor, value in zip(results, values, strict=True):
        if tensor is None or value is None:
            made.append(None)
        elif id(tensor) in positions:
            geometry = Geometry.of(tensor)
            if geometry.count < geometry.type.count and operation.name not in _FILLS:
                raise RuntimeError(f"{func} writes to a tensor whose elements share their memory")
            builder.write(positions[id(tensor)], value)
            made.append(positions[id(tensor)])
        else:
            made.append((value, tensor))
    return builder.finish(made, (list if type(returned) is list else tuple) if is_several else None)


@final
@frozen(eq=False)
class _FragmentCall(TensorCall):
    builder: Builder
    positions: Mapping[int, int]

    def read(self, tensor: torch.Tensor) -> Number:
        return self.builder.read(self.positions[id(tensor)])

    def key(self) -> Key:
        return self.builder.key()

    def require(self, holds: Value, otherwise: str) -> None:
        self.builder.require(holds, otherwise)

    def write(self, tensor: torch.Tensor, elements: Number) -> None:
        self.builder.write(self.positions[id(tensor)], elements)
