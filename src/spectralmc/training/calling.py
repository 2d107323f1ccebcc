"""`call`: one torch function or module, tensors in and tensors out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from effects.arrays import Array
from effects.capture import Capture, CaptureError, Definitions
from effects.compute import ComputeError, TransferError
from effects.errors import InvalidInput
from effects.graph import DType
from effects.program import Steps, fail, program, require
from spectralmc.graphs import evaluate

ModelError: TypeAlias = CaptureError | TransferError | ComputeError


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
) -> Steps[Any, ModelError]:
    """`function(*args, **kwargs)`, with its tensors on the host. Nothing given is mutated."""
    start = yield from counters(seed)
    captured = yield from Capture(function, args, keywords=kwargs, definitions=definitions or {})
    bound = yield from require(captured.interface.bind(args, kwargs))
    given = {**captured.state, **bound.arrays, **start}
    needed = {name: given[name] for name in captured.graph.input_types}
    outputs = yield from evaluate(captured.graph, needed)
    if captured.faults and outputs["fault"].data >= 0:
        yield from fail(captured.faults[int(outputs["fault"].data)])
    return captured.interface.results(outputs)
