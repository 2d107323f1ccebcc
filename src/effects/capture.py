"""The effect that turns a torch function or module into a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, final

from attrs import field, frozen

from effects.arrays import Array, Arrays
from effects.compute import GpuArray
from effects.errors import Error, InvalidInput
from effects.graph import Graph
from effects.program import Effect, Outcome

M = TypeVar("M")

Definitions: TypeAlias = Mapping[Any, Callable[..., object]]
"""Torch functions or operators, each with a function that computes it in supported ones."""


@final
@frozen
class Unsupported:
    operation: str
    location: str
    """The file, line and text of the user's code that led to it."""
    reason: str

    def __str__(self) -> str:
        return f"{self.operation}: {self.reason}\n    at {self.location}"


@final
@frozen
class NotCapturable(Error):
    """Everything in a function that cannot be computed with the same bits everywhere."""

    operations: tuple[Unsupported, ...]

    def __str__(self) -> str:
        listed = "".join(f"\n  {operation}" for operation in self.operations)
        return f"the function cannot be computed exactly:{listed}"


@final
@frozen(eq=False)
class Bound:
    """Arguments, taken apart. Those of one `signature` can share a captured graph."""

    signature: Hashable
    arrays: Arrays


class Interface(Protocol):
    """Converts between torch's objects and named arrays, so that a program needs no torch."""

    def bind(
        self, arguments: tuple[object, ...], keywords: Mapping[str, object]
    ) -> Outcome[Bound, InvalidInput]:
        """The tensors among the arguments, under their names as inputs."""

    def results(self, outputs: Mapping[str, Array | GpuArray], *, fresh: bool = False) -> Any:
        """What the function returns, given the graph's outputs. `fresh` ones need no copy."""

    def state_dict(self, state: Arrays) -> dict[str, Any]:
        """The module's `state_dict`, given its parameters and buffers."""

    def saved_names(self) -> dict[str, tuple[str, bool]]:
        """For each tensor of the `state_dict`: its name as an input, and whether it is complex."""


@final
@frozen(eq=False)
class Captured:
    """A graph, and the module's tensors that it reads.

    Inputs: `parameter/NAME`, `buffer/NAME`, `constant/N` for any other tensor that the function
    reaches, `argument/N` for the Nth tensor among the arguments, and the uint64 scalars `seed` and
    `step` if the function draws random numbers.
    Outputs: `result/N`, `gradient/NAME`, each parameter or buffer that the function changes, under
    its own name, and `fault` if there are `faults`.
    A complex tensor is a real one with a last axis of two.
    """

    graph: Graph
    state: Arrays
    """The parameters, buffers and constants, under their names as inputs."""
    faults: tuple[InvalidInput, ...]
    """What PyTorch would raise on seeing the data, such as an index out of range.

    The int32 output `fault` is the position here of the first that applies, or -1.
    """
    interface: Interface = field(repr=False)


CaptureError: TypeAlias = InvalidInput | NotCapturable


@final
@frozen(eq=False)
class Capture(Effect[Captured, CaptureError]):
    """Trace `function(*arguments, **keywords)`. A `TensorType` may stand in for a tensor."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    keywords: Mapping[str, object] = field(factory=dict, kw_only=True)
    gradients: bool = field(default=False, kw_only=True)
    """Also differentiate the first result, a scalar, by each parameter that requires a gradient.

    As in PyTorch, a parameter that the result does not depend on gets no gradient.
    """
    through: Callable[..., object] | None = field(default=None, kw_only=True)
    """Trace `through(function, *arguments)`: a loss around a model that keeps its own names."""
    definitions: Definitions = field(factory=dict, kw_only=True)
    repeated: bool | None = field(default=None, kw_only=True)
    """Whether the graph stands for later calls too, so that Python state which would change them
    is refused. By default it does if it has gradients, or overwrites more than its arguments.
    """


@final
@frozen(eq=False)
class Blueprint(Generic[M]):
    """A module that waits for its tensors, and the graph that computes them.

    The inputs are `constants`, `seed` and `step`; `faults` are as in `Captured`.
    """

    graph: Graph
    constants: Arrays
    faults: tuple[InvalidInput, ...]
    assemble: Callable[[Arrays], M] = field(repr=False)
    """The module, given the graph's outputs."""


@final
@frozen(eq=False)
class Construct(Effect[Blueprint[M], CaptureError]):
    """Trace `factory()`, which builds a module."""

    factory: Callable[[], M]
    definitions: Definitions = field(factory=dict, kw_only=True)


CaptureEffect: TypeAlias = Capture | Construct[Any]
