"""Adam (Kingma and Ba), with the arguments and meaning of `torch.optim.Adam`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

import numpy as np
from attrs import field, frozen
from attrs.validators import deep_iterable, ge, lt, max_len, min_len

from effects.arrays import Array
from effects.graph import DType, TensorType, Value, ops
from effects.numerics.functions import expm1, log
from effects.optimisers.schedules import Schedule


@final
@frozen
class Adam:
    """A 16-bit parameter is updated through a binary32 master copy, kept in the state."""

    lr: float = field(default=1e-3, validator=ge(0))
    betas: tuple[float, ...] = field(
        default=(0.9, 0.999),
        converter=tuple[float, ...],
        validator=[min_len(2), max_len(2), deep_iterable([ge(0), lt(1)])],
    )
    eps: float = field(default=1e-8, validator=ge(0))
    weight_decay: float = field(default=0.0, validator=ge(0))
    amsgrad: bool = False
    maximize: bool = field(default=False, kw_only=True)
    decoupled_weight_decay: bool = field(default=False, kw_only=True)
    schedule: Schedule | None = field(default=None, kw_only=True)

    def initial_state(self, parameters: Mapping[str, TensorType]) -> dict[str, Array]:
        state = {}
        for name, held in parameters.items():
            dtype = DType.F32 if held.dtype.is_half else held.dtype
            for slot in self._slots(held.dtype):
                state[f"optimiser/{slot}/{name}"] = Array(dtype, np.zeros(held.shape, dtype.numpy))
        return state

    def update(
        self,
        parameters: Mapping[str, Value],
        gradients: Mapping[str, Value],
        state: Mapping[str, Value],
        step: Value,
    ) -> tuple[dict[str, Value], dict[str, Value]]:
        rate = ops.constant(self.lr, DType.F64)
        if self.schedule is not None:
            rate = rate * self.schedule.factor(step)
        count = step.astype(DType.F64) + 1
        first, second = (-expm1(count * log(ops.constant(b, DType.F64))) for b in self.betas)
        scalars = rate / first, ops.sqrt(second), 1 - rate * self.weight_decay
        new_parameters: dict[str, Value] = {}
        new_state: dict[str, Value] = {}
        for name, parameter in parameters.items():
            own = {slot: state[f"optimiser/{slot}/{name}"] for slot in self._slots(parameter.dtype)}
            weights = parameter
            if "master" in own:
                weights = ops.select(ops.equal(step, 0), parameter.astype(DType.F32), own["master"])
            rounded = [scalar.astype(weights.dtype) for scalar in scalars]
            after = self._updated(weights, gradients[name].astype(weights.dtype), own, *rounded)
            new_parameters[name] = after["master"].astype(parameter.dtype)
            new_state |= {f"optimiser/{slot}/{name}": after[slot] for slot in own}
        return new_parameters, new_state

    def _slots(self, dtype: DType) -> list[str]:
        optional = ["max_exp_avg_sq"] * self.amsgrad + ["master"] * dtype.is_half
        return ["exp_avg", "exp_avg_sq", *optional]

    def _updated(
        self,
        weights: Value,
        gradient: Value,
        own: Mapping[str, Value],
        step_size: Value,
        correction: Value,
        shrinkage: Value,
    ) -> dict[str, Value]:
        beta1, beta2 = self.betas
        if self.maximize:
            gradient = -gradient
        if self.weight_decay and self.decoupled_weight_decay:
            weights = weights * shrinkage
        elif self.weight_decay:
            gradient = ops.fma(weights, self.weight_decay, gradient)
        mean = ops.fma(gradient - own["exp_avg"], 1 - beta1, own["exp_avg"])
        square = ops.fma(gradient * (1 - beta2), gradient, own["exp_avg_sq"] * beta2)
        peak = ops.maximum(own["max_exp_avg_sq"], square) if self.amsgrad else square
        weights = ops.fma(mean / (ops.sqrt(peak) / correction + self.eps), -step_size, weights)
        return {"master": weights, "exp_avg": mean, "exp_avg_sq": square, "max_exp_avg_sq": peak}
