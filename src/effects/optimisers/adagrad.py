"""Adagrad (Duchi, Hazan and Singer), with the arguments and meaning of `torch.optim.Adagrad`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

from attrs import field, frozen
from attrs.validators import ge

from effects.graph import DType, Value, ops
from effects.optimisers.optimiser import Optimiser, Scheduled, decayed
from effects.optimisers.schedules import cycles_momentum


@final
@frozen
class Adagrad(Optimiser):
    lr: float = field(default=1e-2, validator=ge(0))
    lr_decay: float = field(default=0.0, validator=ge(0))
    weight_decay: float = field(default=0.0, validator=ge(0))
    initial_accumulator_value: float = field(default=0.0, validator=ge(0))
    eps: float = field(default=1e-10, validator=ge(0))

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if cycles_momentum(self.schedule):
            raise ValueError("Adagrad has no momentum: give its 'schedule' cycle_momentum=False")

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("sum",)

    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], now: Scheduled
    ) -> tuple[Value, dict[str, Value]]:
        gradient = decayed(gradient, weights, self.weight_decay)
        before = ops.select(ops.equal(now.step, 0), self.initial_accumulator_value, own["sum"])
        total = ops.fma(gradient, gradient, before)
        rate = now.rate / (1 + now.step.astype(DType.F64) * self.lr_decay)
        step_size = rate.astype(weights.dtype)
        return ops.fma(gradient / (ops.sqrt(total) + self.eps), -step_size, weights), {"sum": total}
