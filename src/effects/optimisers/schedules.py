"""Schedules: the factor on the learning rate, as a function of the step number."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, Protocol, final, runtime_checkable

from attrs import field, frozen
from attrs.validators import ge, gt, in_, instance_of, is_callable, le, lt

from effects.graph import DType, GraphError, Value, ops
from effects.numerics.functions import pow, sincos_pi


@runtime_checkable
class Schedule(Protocol):
    def factor(self, step: Value) -> Value:
        """A binary64 scalar. `step` counts the steps already taken."""


@final
@frozen
class Cosine:
    """Rise in `warmup` equal steps to 1, then fall by half a cosine to `floor` at `steps`."""

    steps: int = field(validator=gt(0))
    warmup: int = field(default=0, validator=ge(0))
    floor: float = field(default=0.0, validator=[ge(0), le(1)])

    def __attrs_post_init__(self) -> None:
        if self.warmup >= self.steps:
            raise ValueError(f"'warmup' must be below 'steps' ({self.steps}): {self.warmup}")

    def factor(self, step: Value) -> Value:
        taken = step.astype(DType.F64)
        progress = ops.minimum((taken - self.warmup) / (self.steps - self.warmup), 1)
        falling = self.floor + (1 - self.floor) * (0.5 + 0.5 * sincos_pi(progress)[1])
        if not self.warmup:
            return falling
        return ops.select(taken < self.warmup, (taken + 1) / self.warmup, falling)


@final
@frozen
class StepDecay:
    """Multiply by `gamma` after every `step_size` steps, as torch's `StepLR` does."""

    step_size: int = field(validator=gt(0))
    gamma: float = field(default=0.1, validator=gt(0))

    def factor(self, step: Value) -> Value:
        decays = ops.floor(step.astype(DType.F64) / self.step_size)
        return pow(ops.constant(self.gamma, DType.F64), decays)


@final
@frozen
class Warmup:
    """Rise in `steps` equal steps to 1, then stay there, or begin the schedule `then`."""

    steps: int = field(validator=[instance_of(int), gt(0)])
    then: Schedule | None = None

    def __attrs_post_init__(self) -> None:
        check_schedule("then", self.then)
        if cycles_momentum(self.then):
            raise ValueError("'then' cannot cycle the momentum: pass cycle_momentum=False")

    def factor(self, step: Value) -> Value:
        since = ops.maximum(step, self.steps) - self.steps
        later = 1.0 if self.then is None else self.then.factor(since)
        return ops.select(step < self.steps, (step.astype(DType.F64) + 1) / self.steps, later)


@final
@frozen
class Linear:
    """Go in a straight line from `start` to `end` at `steps`, as torch's `LinearLR` does."""

    steps: int = field(validator=[instance_of(int), gt(0)])
    start: float = field(default=1.0, validator=[ge(0), lt(math.inf)])
    end: float = field(default=0.0, validator=[ge(0), lt(math.inf)])

    def factor(self, step: Value) -> Value:
        progress = ops.minimum(step.astype(DType.F64) / self.steps, 1)
        return self.start * (1 - progress) + self.end * progress


@final
@frozen
class OneCycle:
    """Torch's `OneCycleLR`, with the optimiser's `lr` as `max_lr`. It stays where it ends."""

    steps: int = field(validator=[instance_of(int), gt(0)])
    pct_start: float = field(default=0.3, validator=[ge(0), le(1)])
    anneal_strategy: Literal["cos", "linear"] = field(
        default="cos", validator=in_(("cos", "linear"))
    )
    cycle_momentum: bool = True
    """Replace the optimiser's momentum, or Adam's first beta, by one that mirrors the rate."""
    base_momentum: float = field(default=0.85, validator=[gt(0), lt(1)])
    max_momentum: float = field(default=0.95, validator=[gt(0), lt(1)])
    div_factor: float = field(default=25.0, validator=gt(0))
    final_div_factor: float = field(default=1e4, validator=gt(0))
    three_phase: bool = False

    def factor(self, step: Value) -> Value:
        first = 1 / self.div_factor
        return self._cycle(step, first, 1.0, first / self.final_div_factor)

    def _cycle(self, step: Value, first: float, turn: float, last: float) -> Value:
        rise = self.pct_start * self.steps - 1
        phases = [(0.0, rise, first, turn)]
        if self.three_phase:
            phases += [(rise, 2 * rise, turn, first), (2 * rise, self.steps - 1, first, last)]
        else:
            phases += [(rise, self.steps - 1, turn, last)]
        taken = ops.minimum(step, self.steps - 1).astype(DType.F64)
        value = ops.constant(last, DType.F64)
        for begins, ends, old, new in reversed(phases):
            left = ops.constant(0, DType.F64)
            if ends > begins:
                left = 1 - (taken - begins) / (ends - begins)
            if self.anneal_strategy == "cos":
                left = 0.5 - 0.5 * sincos_pi(left)[1]
            value = ops.select(taken <= ends, new + (old - new) * left, value)
        return value


@final
@frozen
class Lambda:
    """A torch function from the step, a float64 scalar tensor, to the factor. `fit` captures it."""

    function: Callable[[Any], object] = field(validator=is_callable())

    def factor(self, step: Value) -> Value:
        raise GraphError("a Lambda schedule has no graph until `fit` has captured it")


def check_schedule(name: str, schedule: object) -> None:
    if not isinstance(schedule, Schedule | None):
        advice = "; wrap a function of the step in spectralmc.Lambda" * callable(schedule)
        raise TypeError(f"{name!r} must be a schedule, not a {type(schedule).__name__}{advice}")


def cycles_momentum(schedule: Schedule | None) -> bool:
    return isinstance(schedule, OneCycle) and schedule.cycle_momentum


def scheduled_momentum(schedule: Schedule | None, step: Value) -> Value | None:
    """A binary64 scalar, if the schedule sets the momentum too."""
    if not isinstance(schedule, OneCycle) or not schedule.cycle_momentum:
        return None
    most = schedule.max_momentum
    return schedule._cycle(step, most, schedule.base_momentum, most)
