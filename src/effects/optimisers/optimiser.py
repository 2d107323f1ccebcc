"""What the optimisers share: groups, clipping, schedules and master weights. State in, state out.

Each optimiser adds only its rule for one tensor.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Self, TypeAlias, final

import numpy as np
from attrs import evolve, field, fields_dict, frozen
from attrs.validators import deep_iterable, gt, instance_of, optional

from effects.arrays import Array
from effects.errors import InvalidInput
from effects.graph import DType, TensorType, Value, ops
from effects.graph.types import working_type
from effects.optimisers.schedules import Schedule, check_schedule, scheduled_momentum

_OF_ALL_PARAMETERS = ("groups", "clip_norm")

_Built: TypeAlias = dict[int, tuple[Value, Value | None]]


@final
@frozen(init=False)
class Group:
    """Other settings for the parameters whose names fit a shell pattern, such as `*.bias`."""

    patterns: tuple[str, ...]
    settings: tuple[tuple[str, Any], ...]

    def __init__(self, *patterns: str, **settings: Any) -> None:
        if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
            raise TypeError(f"a group takes one or more name patterns, received {patterns!r}")
        self.__attrs_init__(patterns, tuple(sorted(settings.items())))

    def holds(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns)


@final
@frozen(eq=False)
class Scheduled:
    """The scalars that change from step to step."""

    step: Value
    rate: Value
    """In binary64, like `momentum`."""
    momentum: Value | None
    """In place of the optimiser's own."""


@frozen(kw_only=True)
class Optimiser(ABC):
    """A 16-bit parameter is updated through a binary32 master copy, kept in the state."""

    maximize: bool = False
    schedule: Schedule | None = None
    clip_norm: float | None = field(default=None, validator=optional(gt(0)))
    """Scale the gradients down to this joint 2-norm, as `clip_grad_norm_` does."""
    groups: tuple[Group, ...] = field(
        default=(), converter=tuple[Group, ...], validator=deep_iterable(instance_of(Group))
    )
    """A parameter belongs to the first group that fits it."""

    def __attrs_post_init__(self) -> None:
        check_schedule("schedule", self.schedule)
        allowed = [name for name in fields_dict(type(self)) if name not in _OF_ALL_PARAMETERS]
        for group in self.groups:
            for name, _ in group.settings:
                if name not in allowed:
                    raise ValueError(f"a group cannot set {name!r}, only {', '.join(allowed)}")
            self._within(group)

    @property
    @abstractmethod
    def _slots(self) -> tuple[str, ...]:
        """The tensors kept for each parameter, under torch's names. They start as zeros."""

    if TYPE_CHECKING:
        # A field of each optimiser, since its default and its position differ.
        @property
        def lr(self) -> float: ...

    @abstractmethod
    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], now: Scheduled
    ) -> tuple[Value, dict[str, Value]]:
        """One tensor's new weights and slots."""

    def objections(self, trained: Iterable[str]) -> list[InvalidInput]:
        """The patterns that decide nothing, which are most likely misspelt."""
        left, found = list(trained), []
        for group in self.groups:
            for pattern in group.patterns:
                if not any(fnmatchcase(name, pattern) for name in left):
                    examples = ", ".join(left[:6]) + ", ..." * (len(left) > 6) or "none"
                    reason = f"it fits no trained parameter outside earlier groups: {examples}"
                    found.append(InvalidInput(f"the pattern {pattern!r}", reason))
            left = [name for name in left if not group.holds(name)]
        return found

    def initial_state(self, parameters: Mapping[str, TensorType]) -> dict[str, Array]:
        """Every name starts with `optimiser/`."""
        state = {}
        for name, held in parameters.items():
            dtype = working_type(held.dtype)
            for slot in self._for(name)._slots + ("master",) * held.dtype.is_half:
                state[f"optimiser/{slot}/{name}"] = Array(dtype, np.zeros(held.shape, dtype.numpy))
        return state

    def update(
        self,
        parameters: Mapping[str, Value],
        gradients: Mapping[str, Value],
        state: Mapping[str, Value],
        step: Value,
    ) -> tuple[dict[str, Value], dict[str, Value]]:
        """The new parameters and the new state. `step` counts the steps already taken."""
        gradients = {n: g.astype(working_type(g.dtype)) for n, g in gradients.items()}
        if self.clip_norm is not None:
            gradients = _clipped(gradients, self.clip_norm)
        built: _Built = {}  # by the schedule's identity, to build each only once
        new_parameters: dict[str, Value] = {}
        new_state: dict[str, Value] = {}
        for name, parameter in parameters.items():
            rule, weights, master = self._for(name), parameter, f"optimiser/master/{name}"
            if parameter.dtype.is_half:
                weights = ops.select(ops.equal(step, 0), parameter.astype(DType.F32), state[master])
            gradient = -gradients[name] if rule.maximize else gradients[name]
            own = {slot: state[f"optimiser/{slot}/{name}"] for slot in rule._slots}
            weights, after = rule._updated(weights, gradient, own, rule._scheduled(step, built))
            new_parameters[name] = weights.astype(parameter.dtype)
            new_state |= {f"optimiser/{slot}/{name}": after[slot] for slot in own}
            if parameter.dtype.is_half:
                new_state[master] = weights
        return new_parameters, new_state

    def _scheduled(self, step: Value, built: _Built) -> Scheduled:
        rate, schedule = ops.constant(self.lr, DType.F64), self.schedule
        if schedule is None:
            return Scheduled(step, rate, None)
        if id(schedule) not in built:
            built[id(schedule)] = schedule.factor(step), scheduled_momentum(schedule, step)
        factor, momentum = built[id(schedule)]
        return Scheduled(step, rate * factor, momentum)

    def _for(self, name: str) -> Self:
        return next((self._within(group) for group in self.groups if group.holds(name)), self)

    def _within(self, group: Group) -> Self:
        return evolve(self, groups=(), **dict(group.settings))


def decayed(gradient: Value, weights: Value, weight_decay: float) -> Value:
    """The gradient with that of an L2 penalty added."""
    return ops.fma(weights, weight_decay, gradient) if weight_decay else gradient


def joint_norm(gradients: Mapping[str, Value]) -> Value:
    """Each tensor's sum of squares is taken in its working type, and they are added by name."""
    widened = (g.astype(working_type(g.dtype)) for _, g in sorted(gradients.items()))
    squares = (ops.reduce_sum(g * g).astype(DType.F64) for g in widened)
    return ops.sqrt(functools.reduce(operator.add, squares))


def _clipped(gradients: Mapping[str, Value], most: float) -> dict[str, Value]:
    scale = ops.minimum(most / (joint_norm(gradients) + 1e-6), 1)
    return {name: gradient * scale.astype(gradient.dtype) for name, gradient in gradients.items()}
