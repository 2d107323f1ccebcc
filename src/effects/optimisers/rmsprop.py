"""RMSprop (Tieleman and Hinton), with the arguments and meaning of `torch.optim.RMSprop`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

from attrs import field, frozen
from attrs.validators import ge, le

from effects.graph import Value, ops
from effects.optimisers.optimiser import Optimiser, Scheduled, decayed
from effects.optimisers.schedules import cycles_momentum


@final
@frozen
class RMSprop(Optimiser):
    lr: float = field(default=1e-2, validator=ge(0))
    alpha: float = field(default=0.99, validator=[ge(0), le(1)])
    eps: float = field(default=1e-8, validator=ge(0))
    weight_decay: float = field(default=0.0, validator=ge(0))
    momentum: float = field(default=0.0, validator=ge(0))
    centered: bool = False

    @property
    def _slots(self) -> tuple[str, ...]:
        has_momentum = self.momentum > 0 or cycles_momentum(self.schedule)
        optional = ("grad_avg",) * self.centered + ("momentum_buffer",) * has_momentum
        return ("square_avg", *optional)

    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], now: Scheduled
    ) -> tuple[Value, dict[str, Value]]:
        gradient = decayed(gradient, weights, self.weight_decay)
        spread = ops.fma(gradient * (1 - self.alpha), gradient, own["square_avg"] * self.alpha)
        after = {"square_avg": spread}
        if self.centered:
            mean = ops.fma(gradient - own["grad_avg"], 1 - self.alpha, own["grad_avg"])
            # Under a steady gradient, rounding can take this variance below zero.
            after["grad_avg"], spread = mean, ops.maximum(ops.fma(-mean, mean, spread), 0)
        direction = gradient / (ops.sqrt(spread) + self.eps)
        if "momentum_buffer" in own:
            momentum = self.momentum if now.momentum is None else now.momentum.astype(weights.dtype)
            direction = ops.fma(own["momentum_buffer"], momentum, direction)
            after["momentum_buffer"] = direction
        return ops.fma(direction, -now.rate.astype(weights.dtype), weights), after
