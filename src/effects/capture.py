"""The effect that turns a torch function or module into a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, final

from attrs import field, frozen

from effects.arrays import Arrays
from effects.errors import InvalidInput
from effects.graph import Graph
from effects.program import Effect


@final
@frozen(eq=False)
class Captured:
    """A graph, and the module's tensors that it reads.

    Inputs: `parameter/NAME`, `buffer/NAME`, `argument/N` for the Nth tensor among the arguments,
    and the uint64 scalars `seed` and `step` if the function draws random numbers.
    Outputs: `result/N`, `buffer/NAME` for each buffer that changes, and `gradient/NAME`.
    """

    graph: Graph
    state: Arrays
    """The parameters and buffers, under their names as inputs."""


CaptureError: TypeAlias = InvalidInput


@final
@frozen(eq=False)
class Capture(Effect[Captured, CaptureError]):
    """Trace `function(*arguments)`. A `TensorType` may stand in for a tensor."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    gradients: bool = field(default=False, kw_only=True)
    """Also differentiate the first result, a scalar, by each parameter that requires a gradient."""


CaptureEffect: TypeAlias = Capture
