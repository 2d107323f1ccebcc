"""`initialise`: build a module whose starting values are the same everywhere."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from effects.arrays import Array
from effects.capture import CaptureError, Construct, Definitions
from effects.compute import ComputeError, Initialise
from effects.graph import DType
from effects.program import Steps, program
from spectralmc.training.calling import counters, reporting_faults, require_no_fault

M = TypeVar("M")

_BEFORE_ANY_STEP = (1 << 64) - 1
"""So that weights share no random numbers with a training step of the same seed."""


@program
def initialise(
    factory: Callable[[], M], seed: int = 0, *, definitions: Definitions | None = None
) -> Steps[M, CaptureError | ComputeError]:
    """The module that `factory()` builds, with its tensor operations computed exactly."""
    given = (yield from counters(seed)) | {"step": Array.of(_BEFORE_ANY_STEP, DType.U64)}
    blueprint = yield from Construct(factory, definitions=definitions or {})
    graph = reporting_faults(blueprint.graph)
    outputs = yield from Initialise(graph, {**blueprint.constants, **given})
    yield from require_no_fault(outputs, blueprint.faults)
    return blueprint.assemble(outputs)
