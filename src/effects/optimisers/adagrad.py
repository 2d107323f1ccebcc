"""Adagrad (Duchi, Hazan and Singer), with the arguments and meaning of `torch.optim.Adagrad`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

from attrs import field, frozen
from attrs.validators import ge

from effects.graph import DType, Value, ops
from effects.optimisers.optimiser import Optimiser, decayed


@final
@frozen
class Adagrad(Optimiser):
    lr: float = field(default=1e-2, validator=ge(0))
    lr_decay: float = field(default=0.0, validator=ge(0))
    weight_decay: float = field(default=0.0, validator=ge(0))
    initial_accumulator_value: float = field(default=0.0, validator=ge(0))
    eps: float = field(default=1e-10, validator=ge(0))

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("sum",)

    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], rate: Value, step: Value
    ) -> tuple[Value, dict[str, Value]]:
        gradient = decayed(gradient, weights, self.weight_decay)
        before = ops.select(ops.equal(step, 0), self.initial_accumulator_value, own["sum"])
        total = ops.fma(gradient, gradient, before)
        step_size = (rate / (1 + step.astype(DType.F64) * self.lr_decay)).astype(weights.dtype)
        return ops.fma(gradient / (ops.sqrt(total) + self.eps), -step_size, weights), {"sum": total}
