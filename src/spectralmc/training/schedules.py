"""Capturing the schedules that a user has written in torch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, final

from attrs import evolve, frozen

from effects.capture import Capture, CaptureError, Definitions
from effects.errors import InvalidInput
from effects.graph import DType, Graph, TensorType, Value, ops
from effects.optimisers import Group, Lambda, Optimiser, Schedule, Warmup
from effects.program import Steps, fail, program

SCHEDULE_FAULT = InvalidInput(
    "the schedule", "its factor is not finite, or one of its operations fails, as on a bad index"
)


@final
@frozen
class CapturedSchedule:
    graph: Graph
    """From the binary64 `argument/0` to `factor`, which is NaN where torch would raise."""

    def factor(self, step: Value) -> Value:
        return self.graph.apply({"argument/0": step.astype(DType.F64)})["factor"]


@program
def with_captured_schedules(
    optimiser: Optimiser, definitions: Definitions
) -> Steps[Optimiser, CaptureError]:
    groups = []
    for group in optimiser.groups:
        settings = dict(group.settings)
        if "schedule" in settings:
            settings["schedule"] = yield from _captured(settings["schedule"], definitions)
        groups.append(Group(*group.patterns, **settings))
    schedule = yield from _captured(optimiser.schedule, definitions)
    return evolve(optimiser, schedule=schedule, groups=tuple(groups))


def own_schedules_hold(optimiser: Optimiser, step: Value) -> Value | None:
    """Whether each captured schedule has a factor at `step`. None if there are none."""
    schedules = [optimiser.schedule, *(dict(g.settings).get("schedule") for g in optimiser.groups)]
    finite = [ops.is_finite(each.factor(step)) for each in schedules if each and _is_own(each)]
    return functools.reduce(operator.and_, finite) if finite else None


def _is_own(schedule: Schedule | None) -> bool:
    if isinstance(schedule, Warmup):
        return _is_own(schedule.then)
    return isinstance(schedule, CapturedSchedule)


@program
def _captured(
    schedule: Schedule | None, definitions: Definitions
) -> Steps[Schedule | None, CaptureError]:
    if isinstance(schedule, Warmup):
        then = yield from _captured(schedule.then, definitions)
        return schedule if then is schedule.then else evolve(schedule, then=then)
    if not isinstance(schedule, Lambda):
        return schedule
    return CapturedSchedule((yield from _factor(schedule.function, definitions)))


@program
def _factor(
    function: Callable[[Any], object], definitions: Definitions
) -> Steps[Graph, CaptureError]:
    step = TensorType(DType.F64, ())
    captured = yield from Capture(
        function, (step,), through=_as_tensor, definitions=definitions, repeated=True
    )
    graph = captured.graph
    if "seed" in graph.input_types or graph.output_types.keys() - {"result/0", "fault"}:
        reason = "it draws random numbers or keeps a state: make it a function of the step alone"
        yield from fail(InvalidInput("the schedule", reason))
    held = {name: array for name, array in captured.state.items() if name in graph.input_types}
    outputs = graph.apply({name: ops.table(each.data, each.dtype) for name, each in held.items()})
    factor = ops.reshape(outputs["result/0"], ()).astype(DType.F64)
    if "fault" in outputs:
        factor = ops.select(outputs["fault"] < 0, factor, math.nan)
    return Graph.of({"factor": factor})


def _as_tensor(function: Callable[[Any], Any], step: Any) -> Any:
    factor = function(step)
    if isinstance(factor, int | float):
        return step.new_full((), factor)
    if not hasattr(factor, "numel") or factor.numel() != 1 or factor.is_complex():
        raise TypeError("a schedule must return one real number")
    return factor
