"""Schedules: the factor on the learning rate, as a function of the step number."""

from __future__ import annotations

from typing import Protocol, final, runtime_checkable

from attrs import field, frozen
from attrs.validators import ge, gt, instance_of, le

from effects.graph import DType, Value, ops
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

    def factor(self, step: Value) -> Value:
        since = ops.maximum(step, self.steps) - self.steps
        later = 1.0 if self.then is None else self.then.factor(since)
        return ops.select(step < self.steps, (step.astype(DType.F64) + 1) / self.steps, later)
