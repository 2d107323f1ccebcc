"""Adam (Kingma and Ba) and AdamW (Loshchilov and Hutter), with torch's arguments and meaning."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Mapping
from typing import final

from attrs import field, frozen
from attrs.validators import deep_iterable, ge, lt, max_len, min_len

from effects.graph import DType, Value, ops
from effects.numerics.functions import expm1, log
from effects.optimisers.optimiser import Optimiser, Scheduled, decayed


@frozen
class _Adaptive(Optimiser):
    lr: float = field(default=1e-3, validator=ge(0))
    betas: tuple[float, ...] = field(
        default=(0.9, 0.999),
        converter=tuple[float, ...],
        validator=[min_len(2), max_len(2), deep_iterable([ge(0), lt(1)])],
    )
    eps: float = field(default=1e-8, validator=ge(0))
    weight_decay: float = field(default=0.0, validator=ge(0))
    amsgrad: bool = False

    @property
    @abstractmethod
    def _decoupled(self) -> bool: ...

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq") + ("max_exp_avg_sq",) * self.amsgrad

    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], now: Scheduled
    ) -> tuple[Value, dict[str, Value]]:
        beta1, beta2 = self.betas[0] if now.momentum is None else now.momentum, self.betas[1]
        rate, step = now.rate, now.step
        first, second = _bias_correction(beta1, step), _bias_correction(beta2, step)
        step_size, correction = (x.astype(weights.dtype) for x in (rate / first, ops.sqrt(second)))
        if self.weight_decay and self._decoupled:
            weights = weights * (1 - rate * self.weight_decay).astype(weights.dtype)
        else:
            gradient = decayed(gradient, weights, self.weight_decay)
        share = (1 - beta1).astype(weights.dtype) if isinstance(beta1, Value) else 1 - beta1
        mean = ops.fma(gradient - own["exp_avg"], share, own["exp_avg"])
        square = ops.fma(gradient * (1 - beta2), gradient, own["exp_avg_sq"] * beta2)
        peak = ops.maximum(own["max_exp_avg_sq"], square) if self.amsgrad else square
        weights = ops.fma(mean / (ops.sqrt(peak) / correction + self.eps), -step_size, weights)
        return weights, {"exp_avg": mean, "exp_avg_sq": square, "max_exp_avg_sq": peak}


@final
@frozen
class Adam(_Adaptive):
    decoupled_weight_decay: bool = field(default=False, kw_only=True)

    @property
    def _decoupled(self) -> bool:
        return self.decoupled_weight_decay


@final
@frozen
class AdamW(_Adaptive):
    weight_decay: float = field(default=1e-2, validator=ge(0))
    amsgrad: bool = False  # repeated, to keep its place after `weight_decay`

    @property
    def _decoupled(self) -> bool:
        return True


@functools.lru_cache(maxsize=8)  # a model has hundreds of tensors, and each asks
def _bias_correction(beta: float | Value, step: Value) -> Value:
    base = beta if isinstance(beta, Value) else ops.constant(beta, DType.F64)
    return -expm1((step.astype(DType.F64) + 1) * log(base))
