"""`call`: one torch function or module, tensors in and tensors out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from effects.arrays import Array, Arrays
from effects.capture import Capture, CaptureError, Definitions
from effects.compute import ComputeError, TransferError
from effects.errors import InvalidInput
from effects.graph import DType, Graph
from effects.program import Steps, fail, program, require
from spectralmc.graphs import evaluate
from spectralmc.runs.driver import RunError

CallError: TypeAlias = CaptureError | TransferError | ComputeError
ModelError: TypeAlias = CallError | RunError
"""Whatever running or training a model can fail with."""


@program
def counters(seed: int) -> Steps[dict[str, Array], InvalidInput]:
    """The `seed` and `step` of a run that has not begun."""
    if not isinstance(seed, int) or not 0 <= seed < 1 << 64:
        yield from fail(
            InvalidInput("seed", f"expected an integer in [0, 2^64), received {seed!r}")
        )
    return {"seed": Array.of(seed, DType.U64), "step": Array.of(0, DType.U64)}


@program
def call(
    function: Callable[..., object],
    /,
    *args: object,
    seed: int = 0,
    definitions: Definitions | None = None,
    **kwargs: object,
) -> Steps[Any, CallError]:
    """`function(*args, **kwargs)`, with its tensors on the host. Nothing given is mutated."""
    start = yield from counters(seed)
    captured = yield from Capture(
        function, args, keywords=kwargs, definitions=definitions or {}, repeated=False
    )
    bound = yield from require(captured.interface.bind(args, kwargs))
    given = {**captured.state, **bound.arrays, **start}
    needed = {name: given[name] for name in captured.graph.input_types}
    outputs = yield from evaluate(reporting_faults(captured.graph), needed)
    yield from require_no_fault(outputs, captured.faults)
    return captured.interface.results(outputs, fresh=True)


def reporting_faults(graph: Graph) -> Graph:
    """A captured graph whose `fault` counts from 1, since a dry run reads every output as 0."""
    if "fault" not in graph.output_types:
        return graph
    outputs = graph.apply({})
    return Graph.of(outputs | {"fault": outputs["fault"] + 1})


@program
def require_no_fault(outputs: Arrays, faults: Sequence[InvalidInput]) -> Steps[None, InvalidInput]:
    if faults and outputs["fault"].data:
        yield from fail(faults[int(outputs["fault"].data) - 1])
